package audit

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ingot-build/ingot/internal/fixture"
	"github.com/ingot-build/ingot/internal/hub"
	"github.com/ingot-build/ingot/internal/hub/hubtest"
	"github.com/ingot-build/ingot/manifest"
)

func newKey(tb testing.TB, curve elliptic.Curve) (path string, public *ecdsa.PublicKey) {
	path = filepath.Join(tb.TempDir(), "key")
	return path, fixture.Key(tb, curve, path, path+".pub")
}

func failure[T any](_ T, err error) string { return fmt.Sprint("failed ", err) }

func TestSignAndPublish(t *testing.T) {
	server := hubtest.New(t).Use(t)
	t.Setenv("HF_TOKEN", hubtest.Token)
	b := build(t, "builtin:tiny-tuned", "")
	key, public := newKey(t, elliptic.P256())
	to := PublishOptions{Repository: "me/out", Message: "Publish"}
	write(t, b.path(manifest.CardName), []byte("a card"))

	write(t, b.path(".env"), read(t, key))
	want(t, failure(Sign(t.Context(), b.dir, b.path(".env"), nil)), "failed", "lies in the folder")
	_, err := Sign(t.Context(), b.dir, key, nil)
	fixture.Must(t, err)
	want(t, failure(Publish(t.Context(), b.dir, to)), "failed nothing was uploaded", "covers .env")
	fixture.Must(t, os.Remove(b.path(".env")))
	_, err = Sign(t.Context(), b.dir, key, nil)
	fixture.Must(t, err)

	dry := to
	dry.DryRun = true
	if published, err := Publish(t.Context(), b.dir, dry); err != nil || len(published.Files) != 6 || len(server.TakeLog()) > 0 {
		t.Fatalf("a dry run gave %+v, %v, or made requests", published, err)
	}
	wantUploaded := func(names ...string) {
		t.Helper()
		_, err := Publish(t.Context(), b.dir, to)
		fixture.Must(t, err)
		if diff := cmp.Diff(names, slices.Sorted(maps.Keys(server.Repo("me/out").Head()))); diff != "" {
			t.Errorf("the repository's files (-want +got):\n%s", diff)
		}
	}
	wantUploaded(".gitattributes", "README.md", "SHA256SUMS", "manifest.json", "model.sig", "provenance.intoto.json", servingName)
	want(t, verify(t, "hf:me/out", VerifyOptions{Key: public}), "checked model.sig", "checked provenance.intoto.json")
	want(t, verify(t, download(t, "me/out"), VerifyOptions{Key: public}), "checked model.sig", "tensor receipts")

	fixture.Must(t, os.Remove(b.path(manifest.SignatureName)))
	write(t, b.path("notes.txt"), nil)
	wantUploaded(".gitattributes", "README.md", "SHA256SUMS", "manifest.json", "provenance.intoto.json", servingName)

	b.change(t, ffnName, func(data []byte) { data[0] ^= 1 })
	want(t, failure(Sign(t.Context(), b.dir, key, nil)), "failed not signed", ffnName)
	want(t, failure(Publish(t.Context(), b.dir, to)), "failed nothing was uploaded", ffnName)
}

func TestOwnPromptsStayHome(t *testing.T) {
	prompts := filepath.Join(t.TempDir(), "logs.jsonl")
	write(t, prompts, []byte(`"def a():"`+"\n"+`"def b():"`))
	b := build(t, "builtin:tiny-tuned", "  - {id: answers, file: a.log, corpus: {model: serving, tokens: 4, max_tokens: 4, prompts: ['"+prompts+"']}}")
	to := PublishOptions{Repository: "me/out", DryRun: true}
	want(t, failure(Publish(t.Context(), b.dir, to)), "failed nothing was uploaded: a.log quotes the prompts of ./logs.jsonl")
	to.WithPrompts = true
	_, err := Publish(t.Context(), b.dir, to)
	fixture.Must(t, err)
}

// download returns the repository's folder of links in the Hub's cache.
func download(t *testing.T, id string) string {
	client, err := hub.New()
	fixture.Must(t, err)
	snapshot, err := client.Snapshot(t.Context(), hub.Repo{ID: id}, "")
	fixture.Must(t, err)
	names, _ := snapshot.List()
	fixture.Must(t, snapshot.Fetch(t.Context(), names, func(int64) {}))
	fixture.Must(t, snapshot.Close())
	return filepath.Dir(snapshot.Path(manifest.FileName))
}
