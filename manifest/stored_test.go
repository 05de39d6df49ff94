package manifest

import (
	"path/filepath"
	"testing"

	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/tensor"
)

// A folder that the first release signed must verify in every later one.
func TestSignedFolderOfVersion1(t *testing.T) {
	pem, err := tensor.ReadFile(fixture.Folder(t, "testdata"), "signed-v1.pub")
	fixture.Must(t, err)
	key, err := ParsePublicKey(pem)
	fixture.Must(t, err)
	receipts, err := Find(fixture.Folder(t, filepath.Join("testdata", "signed-v1")), "")
	fixture.Must(t, err)
	findings, _, err := receipts.Verify(t.Context(), VerifyOptions{Key: key})
	// Five files, the chain, the statement and the signature.
	if err != nil || len(findings) != 8 || len(findings.With(Checked)) != 8 {
		t.Errorf("got %v, %v", findings, err)
	}
}
