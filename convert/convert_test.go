package convert_test

import (
	"testing"

	"github.com/ingot-build/ingot/convert"
	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/tensor"
)

func open(tb testing.TB, folder tensor.Folder) *convert.Checkpoint {
	tb.Helper()
	checkpoint, err := convert.Open(folder)
	fixture.Must(tb, err)
	return checkpoint
}

func convertWith(tb testing.TB, folder tensor.Folder, options convert.Options) *convert.Result {
	tb.Helper()
	result, err := open(tb, folder).Convert(options)
	fixture.Must(tb, err)
	return result
}
