// Package tensor holds the type table and the lazy Tensor and Model that every
// stage plans with.
package tensor

import (
	"fmt"
	"slices"
	"strings"
)

// A Type is an element encoding. Types that GGUF knows have their GGUF id.
type Type uint32

// The types of GGUF.
const (
	F32    Type = 0
	F16    Type = 1
	Q4_0   Type = 2
	Q4_1   Type = 3
	Q5_0   Type = 6
	Q5_1   Type = 7
	Q8_0   Type = 8
	Q2K    Type = 10
	Q3K    Type = 11
	Q4K    Type = 12
	Q5K    Type = 13
	Q6K    Type = 14
	IQ2XXS Type = 16
	IQ2XS  Type = 17
	IQ3XXS Type = 18
	IQ1S   Type = 19
	IQ4NL  Type = 20
	IQ3S   Type = 21
	IQ2S   Type = 22
	IQ4XS  Type = 23
	I8     Type = 24
	I16    Type = 25
	I32    Type = 26
	I64    Type = 27
	F64    Type = 28
	IQ1M   Type = 29
	BF16   Type = 30
	TQ1_0  Type = 34
	TQ2_0  Type = 35
	MXFP4  Type = 39
	NVFP4  Type = 40
	Q1_0   Type = 41
	Q2_0   Type = 42
	F8E4M3 Type = 43
)

// The types that only safetensors has.
const (
	U8 Type = firstNonGGUF + iota
	U16
	U32
	U64
	Bool
	F8E5M2
	F8E8M0
)

const firstNonGGUF = 1 << 16

type layout struct {
	name          string
	values, bytes int64
}

var layouts = map[Type]layout{
	F32: {"F32", 1, 4}, F16: {"F16", 1, 2}, BF16: {"BF16", 1, 2}, F64: {"F64", 1, 8},
	F8E4M3: {"F8_E4M3", 1, 1}, F8E5M2: {"F8_E5M2", 1, 1}, F8E8M0: {"F8_E8M0", 1, 1},
	I8: {"I8", 1, 1}, I16: {"I16", 1, 2}, I32: {"I32", 1, 4}, I64: {"I64", 1, 8},
	U8: {"U8", 1, 1}, U16: {"U16", 1, 2}, U32: {"U32", 1, 4}, U64: {"U64", 1, 8},
	Bool: {"BOOL", 1, 1},

	Q1_0: {"Q1_0", 128, 18}, Q2_0: {"Q2_0", 64, 18},
	Q4_0: {"Q4_0", 32, 18}, Q4_1: {"Q4_1", 32, 20},
	Q5_0: {"Q5_0", 32, 22}, Q5_1: {"Q5_1", 32, 24}, Q8_0: {"Q8_0", 32, 34},
	Q2K: {"Q2_K", 256, 84}, Q3K: {"Q3_K", 256, 110}, Q4K: {"Q4_K", 256, 144},
	Q5K: {"Q5_K", 256, 176}, Q6K: {"Q6_K", 256, 210},
	IQ1S: {"IQ1_S", 256, 50}, IQ1M: {"IQ1_M", 256, 56},
	IQ2XXS: {"IQ2_XXS", 256, 66}, IQ2XS: {"IQ2_XS", 256, 74}, IQ2S: {"IQ2_S", 256, 82},
	IQ3XXS: {"IQ3_XXS", 256, 98}, IQ3S: {"IQ3_S", 256, 110},
	IQ4NL: {"IQ4_NL", 32, 18}, IQ4XS: {"IQ4_XS", 256, 136},
	TQ1_0: {"TQ1_0", 256, 54}, TQ2_0: {"TQ2_0", 256, 66},
	MXFP4: {"MXFP4", 32, 17}, NVFP4: {"NVFP4", 64, 36},
}

// ParseType reads a type name such as "q4_k" or "BF16", in any letter case.
func ParseType(name string) (Type, error) {
	for t, l := range layouts {
		if strings.EqualFold(l.name, name) {
			return t, nil
		}
	}
	return 0, fmt.Errorf("unknown tensor type %q", name)
}

// String returns the name that GGUF tools and safetensors headers use.
func (t Type) String() string {
	if l, ok := layouts[t]; ok {
		return l.name
	}
	return fmt.Sprintf("type %d", uint32(t))
}

// MarshalText writes the type's name.
func (t Type) MarshalText() ([]byte, error) { return []byte(t.String()), nil }

// UnmarshalText reads a type's name in any letter case.
func (t *Type) UnmarshalText(text []byte) (err error) {
	*t, err = ParseType(string(text))
	return err
}

// InGGUF reports whether a GGUF file can hold the type.
func (t Type) InGGUF() bool {
	_, ok := layouts[t]
	return ok && t < firstNonGGUF
}

// IsFloat reports whether the type is F32, F16 or BF16.
func (t Type) IsFloat() bool { return slices.Contains([]Type{F32, F16, BF16}, t) }

// IsQuantized reports whether values are stored in blocks that share scales.
func (t Type) IsQuantized() bool { return t.BlockValues() > 1 }

// BlockValues is the number of values in one block; 1 for plain numbers.
func (t Type) BlockValues() int64 { return layouts[t].values }

// BlockBytes is the size of one block.
func (t Type) BlockBytes() int64 { return layouts[t].bytes }

// Bytes is the size of n values, where n is a whole number of blocks.
func (t Type) Bytes(n int64) int64 {
	l := layouts[t]
	return n / l.values * l.bytes
}
