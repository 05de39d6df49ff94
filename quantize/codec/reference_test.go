package codec

import (
	"bytes"
	"testing"
)

func TestSets(t *testing.T) {
	values := everyShape()
	for _, typ := range blockTypes {
		for name, o := range modes {
			want, ws := mustEncode(t, typ, values, o)
			inEverySet(t, func(t *testing.T) {
				got, gs := mustEncode(t, typ, values, o)
				if !bytes.Equal(got, want) || gs != ws {
					t.Error(typ, name)
				}
			})
		}
	}
}
