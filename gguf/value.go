package gguf

import (
	"encoding/binary"
	"fmt"
	"reflect"
	"slices"
)

const (
	stringID = 8
	arrayID  = 9
)

// valueTypes lists the Go type of each metadata type, by GGUF's id.
var valueTypes = []reflect.Type{
	0: reflect.TypeFor[uint8](), 1: reflect.TypeFor[int8](),
	2: reflect.TypeFor[uint16](), 3: reflect.TypeFor[int16](),
	4: reflect.TypeFor[uint32](), 5: reflect.TypeFor[int32](),
	6: reflect.TypeFor[float32](), 7: reflect.TypeFor[bool](),
	stringID: reflect.TypeFor[string](), arrayID: nil,
	10: reflect.TypeFor[uint64](), 11: reflect.TypeFor[int64](),
	12: reflect.TypeFor[float64](),
}

func (d *decoder) value() any {
	id := d.uint(4)
	if id == arrayID {
		return d.array(d.uint(4), d.count("array elements", maxArrayLength))
	}
	single := d.array(id, 1)
	if d.err != nil {
		return nil
	}
	return reflect.ValueOf(single).Index(0).Interface()
}

// array allocates only for bytes that the file has shown it holds.
func (d *decoder) array(id uint64, length int) any {
	if id >= uint64(len(valueTypes)) || id == arrayID {
		d.fail("a value has the unknown type %d", id)
		return nil
	}
	if id == stringID {
		values := make([]string, 0, min(length, len(d.window)/8))
		for len(values) < length && d.err == nil {
			if len(values) == cap(values) {
				values = slices.Grow(values, min(3*len(values), length-len(values)))
			}
			values = append(values, d.string())
		}
		return values
	}
	data := d.take(int64(length) * int64(valueTypes[id].Size()))
	if d.err != nil {
		return nil
	}
	values := reflect.MakeSlice(reflect.SliceOf(valueTypes[id]), length, length).Interface()
	_, d.err = binary.Decode([]byte(data), binary.LittleEndian, values)
	return values
}

func appendString(dst []byte, s string) []byte {
	return append(binary.LittleEndian.AppendUint64(dst, uint64(len(s))), s...)
}

func appendValue(dst []byte, value any) ([]byte, error) {
	element := reflect.TypeOf(value)
	isArray := element != nil && element.Kind() == reflect.Slice
	if isArray {
		element = element.Elem()
		dst = binary.LittleEndian.AppendUint32(dst, arrayID)
	}
	id := slices.Index(valueTypes, element)
	if id < 0 || id == arrayID {
		return nil, fmt.Errorf("GGUF cannot hold a %T", value)
	}
	dst = binary.LittleEndian.AppendUint32(dst, uint32(id))
	if isArray {
		dst = binary.LittleEndian.AppendUint64(dst, uint64(reflect.ValueOf(value).Len()))
	}
	switch value := value.(type) {
	case string:
		return appendString(dst, value), nil
	case []string:
		size := 0
		for _, s := range value {
			size += 8 + len(s)
		}
		dst = slices.Grow(dst, size)
		for _, s := range value {
			dst = appendString(dst, s)
		}
		return dst, nil
	}
	return binary.Append(dst, binary.LittleEndian, value)
}
