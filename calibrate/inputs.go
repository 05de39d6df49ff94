package calibrate

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/quantize/solver"
)

// inputs gathers what the products of one layer are given.
type inputs struct {
	Run
	targets  []Target
	products []*product
	// couplings holds, by name, what is known of the matrices whose rows are coupled.
	couplings map[string]*coupling
	host      hostCopy
}

// A product is the matrices that share an input. Plain matrices keep its covariance.
// Stacks keep the inputs themselves, which are smaller than a covariance for each expert.
type product struct {
	names      []string
	covariance *solver.Covariance
	// sinks is set for the inputs of attention.
	sinks *solver.Covariance

	// values holds, up to filled, the inputs that are in no covariance yet.
	values backend.Matrix
	filled int
	// rows lists the rows of values that each expert was given.
	rows [][]int32
	// shared means that every expert draws on the same inputs.
	shared bool
}

func (in *inputs) free() {
	for _, p := range in.products {
		p.values.Free()
		p.covariance.Free()
		p.sinks.Free()
	}
	for _, c := range in.couplings {
		c.multipliers.Free()
	}
	in.products = nil
	clear(in.couplings)
}

func (in *inputs) isRounded(name string) bool {
	return slices.ContainsFunc(in.targets, func(t Target) bool { return t.GroupValues(name) > 0 })
}

// find returns the activation's product, or nil if none of its matrices is to be rounded.
func (in *inputs) find(a sight) *product {
	names := slices.DeleteFunc(slices.Clone(a.Weights), func(name string) bool { return !in.isRounded(name) })
	if len(names) == 0 {
		return nil
	}
	if i := slices.IndexFunc(in.products, func(p *product) bool { return p.names[0] == names[0] }); i >= 0 {
		return in.products[i]
	}
	p := &product{names: names}
	if a.Experts.Empty() {
		// Each sum reads and writes the whole covariance, so it takes many rows. The spare
		// columns keep those rows from competing for the same lines of cache.
		const leastRows, spare = 1024, 32
		rows := min(leastRows, a.stream.Hidden.Rows)
		for _, chunk := range a.stream.Chunks {
			rows = max(rows, chunk.Rows)
		}
		p.covariance = solver.NewCovariance(in.Device, a.Values.Cols)
		p.values = in.Device.NewMatrix(rows, a.Values.Cols+spare).ColRange(0, a.Values.Cols)
	} else {
		p.values = in.Device.NewMatrix(a.stream.Hidden.Rows*(a.Values.Rows/a.Experts.Rows), a.Values.Cols)
		p.rows, p.shared = make([][]int32, a.stream.Geometry().Experts), !strings.Contains(names[0], "ffn_down")
	}
	in.products = append(in.products, p)
	return p
}

func (in *inputs) observe(a sight) {
	p := in.find(a)
	if p == nil {
		return
	}
	if p.covariance != nil && p.filled+a.Values.Rows > p.values.Rows {
		p.sum()
	}
	in.Device.Copy(p.values.RowRange(p.filled, a.Values.Rows), nil, a.Values, nil)
	if p.covariance != nil {
		in.observeSinks(p, a)
		in.observeCouplings(a)
	} else {
		choices := in.host.of(in.Device, a.Experts)
		for i := 0; i < len(choices) && in.Device.Err() == nil; i++ {
			p.rows[int(choices[i])] = append(p.rows[int(choices[i])], int32(p.filled+inputRow(a.Activation, i)))
		}
	}
	p.filled += a.Values.Rows
}

func (p *product) sum() {
	p.covariance.Add(p.values.RowRange(0, p.filled))
	p.filled = 0
}

// round rounds the matrices of every product that was observed, and forgets them.
func (in *inputs) round(ctx context.Context) error {
	defer in.free()
	for _, p := range in.products {
		var err error
		if p.covariance == nil {
			err = in.roundExperts(ctx, p)
		} else if p.sum(); p.sinks != nil {
			err = in.roundAttention(ctx, p)
		} else {
			err = in.roundAll(ctx, p.names, 0, p.covariance)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// roundExperts gives each expert the covariance of its own inputs. Where all draw on
// the same inputs, one that saw few or none leans on those of the whole layer.
func (in *inputs) roundExperts(ctx context.Context, p *product) error {
	// An expert is too small to keep all cores or a GPU busy, so several take turns.
	const batchRows, expertsAtOnce = 2048, 8
	cols := p.values.Cols
	batch, pooled := in.Device.NewMatrix(batchRows, cols), solver.NewCovariance(in.Device, cols)
	defer batch.Free()
	defer pooled.Free()
	if p.shared {
		pooled.Add(p.values)
	}
	device := &solver.Shared{Device: in.Device}
	group, running := errgroup.WithContext(ctx)
	group.SetLimit(min(runtime.GOMAXPROCS(0), expertsAtOnce))
	for expert := 0; expert < len(p.rows) && running.Err() == nil; expert++ {
		group.Go(func() error {
			device.Lock()
			defer device.Unlock()
			own := solver.NewCovariance(device, cols)
			defer own.Free()
			for some := range slices.Chunk(p.rows[expert], batchRows) {
				in.Device.Copy(batch.RowRange(0, len(some)), nil, p.values, some)
				own.Add(batch.RowRange(0, len(some)))
			}
			if p.shared {
				own.Borrow(pooled, cols)
			}
			return in.roundAll(running, p.names, expert, own)
		})
	}
	return cmp.Or(group.Wait(), ctx.Err())
}

// roundAll rounds matrices that share a covariance, which it factors once for each size of group.
func (in *inputs) roundAll(ctx context.Context, names []string, expert int, covariance *solver.Covariance) error {
	factors := map[int]*solver.Factor{}
	defer func() {
		for _, factor := range factors {
			factor.Free()
		}
	}()
	round := func(name string) error {
		rows, err := in.couplingOf(ctx, name)
		if err != nil {
			return fmt.Errorf("tensor %q: %w", name, err)
		}
		defer rows.Free()
		for _, target := range in.targets {
			size := target.GroupValues(name)
			if size == 0 {
				continue
			}
			if factors[size] == nil {
				factor, err := covariance.Factor(ctx, size)
				if err != nil {
					return fmt.Errorf("tensor %q: %w", name, err)
				}
				factors[size] = factor
			}
			if err := target.Round(ctx, name, expert, factors[size].With(rows)); err != nil {
				return err
			}
		}
		return nil
	}
	for _, name := range names {
		if err := round(name); err != nil {
			return err
		}
	}
	return nil
}
