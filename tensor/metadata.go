package tensor

import (
	"math"
	"reflect"
	"slices"
)

// Metadata is a model's key-value pairs in file order.
type Metadata []Entry

// An Entry has as its Value a sized integer or float, a bool, a string, or a slice
// of one of those; its Go type decides its GGUF type.
type Entry struct {
	Key   string
	Value any
}

func (m Metadata) index(key string) int {
	return slices.IndexFunc(m, func(e Entry) bool { return e.Key == key })
}

// Lookup returns the value of key if it is there and has type T.
func Lookup[T any](m Metadata, key string) (value T, ok bool) {
	if i := m.index(key); i >= 0 {
		value, ok = m[i].Value.(T)
	}
	return value, ok
}

// Int returns the value of key if it is an integer of any width.
func (m Metadata) Int(key string) (int, bool) {
	value, _ := Lookup[any](m, key)
	switch v := reflect.ValueOf(value); {
	case v.CanInt():
		return int(v.Int()), true
	case v.CanUint() && v.Uint() <= math.MaxInt:
		return int(v.Uint()), true
	}
	return 0, false
}

// Set replaces the value of key in place, or appends the pair.
func (m *Metadata) Set(key string, value any) {
	if i := m.index(key); i >= 0 {
		(*m)[i].Value = value
		return
	}
	*m = append(*m, Entry{key, value})
}

// Delete removes key if it is there.
func (m *Metadata) Delete(key string) {
	*m = slices.DeleteFunc(*m, func(e Entry) bool { return e.Key == key })
}
