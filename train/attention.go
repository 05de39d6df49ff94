package train

import (
	"math"
	"slices"

	"github.com/ingot-build/ingot/engine/backend"
)

// A memory is the keys and values of all passes over a batch, with their
// gradients, in the order of its groups.
type memory struct {
	*batch
	keys, values   backend.Matrix
	dKeys, dValues backend.Matrix
	windows        backend.Matrix
}

func (n *network) newMemory(b *batch) *memory {
	cols := n.Attention.KVHeads * n.Attention.HeadSize
	m := &memory{batch: b, keys: n.take(b.keyCount, cols), values: n.take(b.keyCount, cols)}
	zeros := slices.Repeat([]int32{-1}, b.keyCount)
	m.dKeys, m.dValues = n.gather(m.keys, zeros), n.gather(m.values, zeros)
	m.windows = n.upload(b.anchors, windowCols, b.windows)
	return m
}

// attention returns the anchors' rows of x plus what they attend to. The first
// pass also has context rows, which only leave their keys and values. The backward
// function returns x's gradient; later passes must have gone back first.
func (n *network) attention(x, turns backend.Matrix, m *memory, pass int) (backend.Matrix, func(dy backend.Matrix) backend.Matrix) {
	u := n.norm(x, "attn_norm")
	rememberBackward := n.remember(u, turns, m, m.passes[pass].keyRows)
	y := n.gather(x.RowRange(0, m.anchors), nil)
	var backwards []backward
	for head := range n.Attention.KVHeads {
		backwards = append(backwards, n.attend(y, u.RowRange(0, m.anchors), turns.RowRange(0, m.anchors), view{m, head, pass}))
	}
	return y, func(dy backend.Matrix) backend.Matrix {
		dx := n.gather(x, slices.Repeat([]int32{-1}, x.Rows))
		for _, back := range backwards {
			back(dx.RowRange(0, m.anchors), dy, add)
		}
		rememberBackward(dx)
		n.normBackward(dx.RowRange(0, m.anchors), x.RowRange(0, m.anchors), "attn_norm", dy)
		if context := x.Rows - m.anchors; context > 0 {
			n.normBackward(dx.RowRange(m.anchors, context), x.RowRange(m.anchors, context), "attn_norm", none)
		}
		return dx
	}
}

// remember stores u's keys and values. Its backward function adds u's gradient to du.
func (n *network) remember(u, turns backend.Matrix, m *memory, rows []int32) func(du backend.Matrix) {
	wk, wv := n.weights["attn_k"], n.weights["attn_v"]
	perHead := func(m backend.Matrix) backend.Matrix {
		return m.Reshape(u.Rows*n.Attention.KVHeads, n.Attention.HeadSize)
	}
	raw, v := n.linear(u, wk), n.linear(u, wv)
	k := n.norm(perHead(raw), "attn_k_norm").Reshape(raw.Rows, raw.Cols)
	n.device.Rotate(perHead(k), turns, 1)
	n.device.Copy(m.keys, rows, k, nil)
	n.device.Copy(m.values, rows, v, nil)
	return func(du backend.Matrix) {
		n.device.Copy(k, nil, m.dKeys, rows)
		n.device.Copy(v, nil, m.dValues, rows)
		n.device.Rotate(perHead(k), turns, -1)
		n.normBackward(perHead(k), perHead(raw), "attn_k_norm", none)
		n.linearBackward(du, k, u, wk, add)
		n.linearBackward(du, v, u, wv, add)
	}
}

// A view is what the queries of one key-value head see in one pass.
type view struct {
	*memory
	head, pass int
}

// seen narrows keys, values or their gradients to what a group sees.
func (v view) seen(m backend.Matrix, g group, headSize int) backend.Matrix {
	return m.RowRange(g.firstKey, g.rows+v.pass*g.anchors).ColRange(v.head*headSize, headSize)
}

// attend adds to y the output of the query heads that share one key-value head.
// Their queries are the rows of one matrix, so that products stay large.
func (n *network) attend(y, u, turns backend.Matrix, v view) backward {
	size, heads := n.Attention.HeadSize, n.Attention.Heads/n.Attention.KVHeads
	wq := n.weights["attn_q"].rows(v.head*heads*2*size, heads*2*size)
	wo := n.weights["attn_output"].cols(v.head*heads*size, heads*size)
	projected := n.linear(u, wq)
	perHead := projected.Reshape(u.Rows*heads, 2*size)
	raw, gate := perHead.ColRange(0, size), perHead.ColRange(size, size)
	q := n.norm(raw, "attn_q_norm")
	n.device.Rotate(q, turns, 1)

	mixed, gated := n.take(q.Rows, size), n.take(q.Rows, size)
	shares := make([]backend.Matrix, len(v.groups))
	for i, g := range v.groups {
		shares[i] = n.attentionShares(q, v, g)
		n.gemm(backend.Product{C: g.of(mixed, heads), A: shares[i], B: v.seen(v.values, g, size)})
	}
	n.device.Gate(gated, gate, mixed)
	joined := gated.Reshape(u.Rows, heads*size)
	n.multiply(y, joined, wo, add)

	return func(du, dy backend.Matrix, mode float32) {
		n.linearBackward(joined, dy, joined, wo, replace)
		n.device.GateBackward(gate, mixed, gated, false)
		dq := gated
		for i, g := range v.groups {
			n.groupBackward(dq, mixed, q, shares[i], v, g)
		}
		n.device.Rotate(dq, turns, -1)
		n.normBackward(dq, raw, "attn_q_norm", none)
		n.device.Copy(raw, nil, dq, nil)
		n.linearBackward(du, projected, u, wq, mode)
	}
}

func (n *network) scoreScale() float32 { return float32(1 / math.Sqrt(float64(n.Attention.HeadSize))) }

// attentionShares returns how much each of a group's queries takes from each key.
func (n *network) attentionShares(q backend.Matrix, v view, g group) backend.Matrix {
	queries, keys := g.of(q, q.Rows/v.anchors), v.seen(v.keys, g, q.Cols)
	shares := n.takePadded(queries.Rows, keys.Rows)
	n.gemm(backend.Product{C: shares, A: queries, B: keys, TransposeB: true, Alpha: n.scoreScale()})
	n.device.MaskedSoftmax(shares, g.of(v.windows, 1))
	return shares
}

func (n *network) groupBackward(dq, dMixed, q, shares backend.Matrix, v view, g group) {
	defer n.release(n.arenaMark)
	heads, size := q.Rows/v.anchors, q.Cols
	dScores := n.takePadded(shares.Rows, shares.Cols)
	n.gemm(backend.Product{C: v.seen(v.dValues, g, size), A: shares, TransposeA: true, B: g.of(dMixed, heads), Beta: add})
	n.gemm(backend.Product{C: dScores, A: g.of(dMixed, heads), B: v.seen(v.values, g, size), TransposeB: true})
	n.device.SoftmaxBackward(dScores, shares)
	n.gemm(backend.Product{C: v.seen(v.dKeys, g, size), A: dScores, TransposeA: true, B: g.of(q, heads), Alpha: n.scoreScale(), Beta: add})
	n.gemm(backend.Product{C: g.of(dq, heads), A: dScores, B: v.seen(v.keys, g, size), Alpha: n.scoreScale()})
}
