package tokenizer

// An addedTrie finds the tokens that are matched whole, before text is split.
// Node 0 is the root.
type addedTrie struct {
	starts [256]bool
	edges  map[trieEdge]int32
	ids    []int32
}

type trieEdge struct {
	node  int32
	label byte
}

func (a *addedTrie) insert(token string, id int32) {
	if token == "" {
		return
	}
	if a.edges == nil {
		a.edges, a.ids = map[trieEdge]int32{}, []int32{none}
	}
	a.starts[token[0]] = true
	var node int32
	for i := range len(token) {
		edge := trieEdge{node, token[i]}
		if node = a.edges[edge]; node == 0 {
			node = int32(len(a.ids))
			a.edges[edge], a.ids = node, append(a.ids, none)
		}
	}
	a.ids[node] = id
}

// cut splits text around its leftmost added token, the longest that starts
// there. Without one, id is none.
func (a *addedTrie) cut(text string) (before string, id int32, after string) {
	for start := range len(text) {
		if !a.starts[text[start]] {
			continue
		}
		id = none
		var node int32
		for end := start; end < len(text); end++ {
			if node = a.edges[trieEdge{node, text[end]}]; node == 0 {
				break
			}
			if a.ids[node] != none {
				id, after = a.ids[node], text[end+1:]
			}
		}
		if id != none {
			return text[:start], id, after
		}
	}
	return text, none, ""
}
