package matrix

func vectorSets() []*Set { return nil }
