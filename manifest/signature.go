package manifest

import (
	"bytes"
	"crypto/ecdsa"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ingot-build/ingot/internal/digest"
)

// SignatureName is the OpenSSF model signature of a folder.
const SignatureName = "model.sig"

const (
	bundleType    = "application/vnd.dev.sigstore.bundle.v0.3+json"
	payloadType   = "application/vnd.in-toto+json"
	signatureType = "https://model_signing/signature/v1.0"
)

// A bundle is a Sigstore bundle around a DSSE envelope.
type bundle struct {
	MediaType string `json:"mediaType"`
	Material  struct {
		PublicKey *keyIdentifier `json:"publicKey,omitempty"`
		Entries   []any          `json:"tlogEntries"`
	} `json:"verificationMaterial"`
	Envelope struct {
		Payload     []byte          `json:"payload"`
		PayloadType string          `json:"payloadType"`
		Signatures  []dsseSignature `json:"signatures"`
	} `json:"dsseEnvelope"`
}

type keyIdentifier struct {
	Hint string `json:"hint"`
}

type dsseSignature struct {
	Sig []byte `json:"sig"`
}

// signedFiles is the predicate of a model signature.
type signedFiles struct {
	Serialization struct {
		Method        string   `json:"method"`
		HashType      string   `json:"hash_type"`
		AllowSymlinks bool     `json:"allow_symlinks"`
		IgnorePaths   []string `json:"ignore_paths"`
	} `json:"serialization"`
	Resources []signedFile `json:"resources"`
}

type signedFile struct {
	Name      string `json:"name"`
	Algorithm string `json:"algorithm"`
	Digest    string `json:"digest"`
}

// root is the subject's digest: the sha256 of the files' raw digests, in order.
func (s signedFiles) root() (string, error) {
	sum := digest.New()
	for _, file := range s.Resources {
		raw, err := hex.DecodeString(file.Digest)
		if err != nil {
			return "", fmt.Errorf("the digest of %q: %w", file.Name, err)
		}
		sum.Write(raw)
	}
	return digest.Hex(sum), nil
}

// Sign returns a model.sig for files, which says that the ignored paths are not part of the model.
func Sign(key *ecdsa.PrivateKey, model string, files []File, ignored []string) ([]byte, error) {
	var signed signedFiles
	signed.Serialization.Method, signed.Serialization.HashType, signed.Serialization.IgnorePaths = "files", "sha256", ignored
	for _, file := range files {
		signed.Resources = append(signed.Resources, signedFile{file.Name, "sha256", file.SHA256})
	}
	slices.SortFunc(signed.Resources, func(a, b signedFile) int {
		return slices.Compare(strings.Split(a.Name, "/"), strings.Split(b.Name, "/"))
	})
	root, err := signed.root()
	if err != nil {
		return nil, err
	}
	b := bundle{MediaType: bundleType}
	b.Envelope.PayloadType = payloadType
	if b.Envelope.Payload, err = indented(statement[signedFiles]{statementType, []resource{newResource(model, root)}, signatureType, signed}); err != nil {
		return nil, err
	}
	hint, err := KeyHint(&key.PublicKey)
	if err != nil {
		return nil, err
	}
	b.Material.PublicKey, b.Material.Entries = &keyIdentifier{hint}, []any{}
	// Without a source of randomness the signature is RFC 6979's, so signing repeats too.
	signature, err := key.Sign(nil, b.signedDigest(&key.PublicKey), curveHashes[key.Params().BitSize])
	if err != nil {
		return nil, err
	}
	b.Envelope.Signatures = []dsseSignature{{signature}}
	return indented(b)
}

// signedDigest hashes DSSE's pre-authentication encoding of the payload.
func (b *bundle) signedDigest(key *ecdsa.PublicKey) []byte {
	sum := curveHashes[key.Params().BitSize].New()
	sum.Write(fmt.Appendf(nil, "DSSEv1 %d %s %d %s", len(payloadType), payloadType, len(b.Envelope.Payload), b.Envelope.Payload))
	return sum.Sum(nil)
}

// A signature is a parsed model.sig. Parsing does not show who signed it.
type signature struct {
	bundle
	signedFiles
}

func parseSignature(data []byte) (*signature, error) {
	var s signature
	var payload statement[signedFiles]
	data, err := plainText(data)
	if err == nil {
		err = json.Unmarshal(data, &s.bundle)
	}
	if err == nil {
		err = json.Unmarshal(s.Envelope.Payload, &payload)
	}
	s.signedFiles = payload.Predicate
	switch how := s.Serialization; {
	case err != nil:
		return nil, fmt.Errorf("not a valid signature: %w", err)
	case s.MediaType != bundleType || s.Envelope.PayloadType != payloadType || len(s.Envelope.Signatures) != 1,
		payload.Type != statementType || payload.PredicateType != signatureType || len(payload.Subject) != 1:
		return nil, errors.New("not an OpenSSF model signature of version 1.0")
	case how.Method != "files" || how.HashType != "sha256":
		return nil, fmt.Errorf("it hashes %q with %q, and ingot checks whole files with sha256: use `model_signing verify`", how.Method, how.HashType)
	}
	// JSON hides some damage, such as a key's letter case; one in our own layout must be as we write it.
	if ours, _ := indented(s.bundle); bytes.HasPrefix(data, ours[:len("{\n \"")]) && !bytes.Equal(data, ours) {
		return nil, fmt.Errorf("line %d was changed after signing", firstDifferingLine(data, ours))
	}
	if root, err := s.root(); err != nil || root != payload.Subject[0].Digest["sha256"] {
		return nil, errors.New("its subject is not the digest of the files that it lists")
	}
	return &s, nil
}

func (s *signature) hint() string {
	if s.Material.PublicKey == nil {
		return ""
	}
	return s.Material.PublicKey.Hint
}

// checkSigner fails unless key made the signature.
func (s *signature) checkSigner(key *ecdsa.PublicKey) error {
	hint, err := KeyHint(key)
	switch {
	case err != nil:
		return err
	case s.hint() != "" && s.hint() != hint:
		return fmt.Errorf("its key %s, the one given", differs(s.hint(), hint))
	case !ecdsa.VerifyASN1(key, s.signedDigest(key), s.Envelope.Signatures[0].Sig):
		return errors.New("the signature does not fit the key and the signed list of files")
	}
	return nil
}

// Within reports whether a file is one of paths, or lies in one of them.
func Within(name string, paths []string) bool {
	return slices.ContainsFunc(paths, func(path string) bool { return name == path || strings.HasPrefix(name, path+"/") })
}
