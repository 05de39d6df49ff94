package corpus

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/parquet-go/jsonlite"
	"github.com/parquet-go/parquet-go"

	"github.com/ingot-build/ingot/tensor"
)

func readParquetRows(file tensor.File, add func(place string, row []byte) error) (err error) {
	// The library panics on some damaged files.
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the Parquet file is damaged: %v", cause)
		}
	}()
	table, err := parquet.OpenFile(file, file.Size(), parquet.SkipPageIndex(true), parquet.SkipBloomFilters(true))
	if err != nil {
		return fmt.Errorf("%w; download or export it again", err)
	}
	reader := parquet.NewReader(table)
	defer func() { err = errors.Join(err, reader.Close()) }()
	order := fieldOrder(table.Schema())
	for number := 1; ; number++ {
		row := map[string]any{}
		if err := reader.Read(&row); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("row %d: %w", number, err)
		}
		if err := add(fmt.Sprintf("row %d", number), appendCell(nil, row, order)); err != nil {
			return err
		}
	}
}

// A layout is the order of a group's fields, which maps lose and templates print.
type layout []struct {
	name  string
	inner layout
}

// fieldOrder skips the groups that only wrap a list's elements.
func fieldOrder(node parquet.Node) layout {
	fields := node.Fields()
	if len(fields) == 1 && fields[0].Repeated() && !fields[0].Leaf() && len(fields[0].Fields()) == 1 {
		return fieldOrder(fields[0].Fields()[0])
	}
	order := make(layout, len(fields))
	for i, field := range fields {
		order[i].name, order[i].inner = field.Name(), fieldOrder(field)
	}
	return order
}

// appendCell writes JSON without the nulls that pad every row to one schema.
func appendCell(out []byte, cell any, order layout) []byte {
	switch cell := cell.(type) {
	case string:
		return jsonlite.AppendQuote(out, cell)
	case []any:
		return jsonlite.AppendArray(out, slices.Values(cell), func(out []byte, item any) []byte { return appendCell(out, item, order) })
	case map[string]any:
		out = append(out, '{')
		for _, field := range order {
			if cell[field.name] == nil {
				continue
			}
			if out[len(out)-1] != '{' {
				out = append(out, ',')
			}
			out = appendCell(append(jsonlite.AppendQuote(out, field.name), ':'), cell[field.name], field.inner)
		}
		return append(out, '}')
	}
	text, err := json.Marshal(cell)
	if err != nil {
		// JSON has no NaN, which tables use for a missing number.
		return jsonlite.AppendNull(out)
	}
	return append(out, text...)
}
