package manifest

import (
	"crypto"
	"crypto/ecdsa"
	_ "crypto/sha512" // the digests of P-384 and P-521
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"

	"github.com/ingot-build/ingot/internal/digest"
)

// curveHashes gives, by key size, the digest that OpenSSF model signing uses.
var curveHashes = map[int]crypto.Hash{256: crypto.SHA256, 384: crypto.SHA384, 521: crypto.SHA512}

var errKeyKind = errors.New("model signing takes ECDSA keys on P-256, P-384 or P-521: make one with `openssl ecparam -name prime256v1 -genkey -noout -out key.pem`")

// ParsePrivateKey reads an ECDSA key from a PEM file, as SEC 1 or PKCS #8.
func ParsePrivateKey(data []byte) (*ecdsa.PrivateKey, error) {
	key, err := parseKey(data)
	if err != nil {
		return nil, err
	}
	if private, ok := key.(*ecdsa.PrivateKey); ok && curveHashes[private.Params().BitSize] != 0 {
		return private, nil
	}
	if _, ok := key.(*ecdsa.PublicKey); ok {
		return nil, errors.New("this is a public key: signing takes the private one")
	}
	return nil, errKeyKind
}

// ParsePublicKey reads an ECDSA public key from a PEM file.
func ParsePublicKey(data []byte) (*ecdsa.PublicKey, error) {
	key, err := parseKey(data)
	if err != nil {
		return nil, err
	}
	if public, ok := key.(*ecdsa.PublicKey); ok && curveHashes[public.Params().BitSize] != 0 {
		return public, nil
	}
	if _, ok := key.(*ecdsa.PrivateKey); ok {
		return nil, errors.New("this is a private key: make the public one with `openssl ec -in KEY -pubout -out key.pub`")
	}
	return nil, errKeyKind
}

func parseKey(data []byte) (any, error) {
	rest, err := plainText(data)
	if err != nil {
		return nil, fmt.Errorf("not a PEM file: %w", err)
	}
	for {
		var block *pem.Block
		switch block, rest = pem.Decode(rest); {
		case block == nil:
			return nil, fmt.Errorf("no PEM key in the file; %w", errKeyKind)
		case block.Type == "ENCRYPTED PRIVATE KEY", block.Headers["DEK-Info"] != "":
			return nil, errors.New("the key is encrypted: pass it decrypted, as in --key <(openssl ec -in KEY)")
		case block.Type == "EC PRIVATE KEY":
			return x509.ParseECPrivateKey(block.Bytes)
		case block.Type == "PRIVATE KEY":
			return x509.ParsePKCS8PrivateKey(block.Bytes)
		case block.Type == "PUBLIC KEY":
			return x509.ParsePKIXPublicKey(block.Bytes)
		}
	}
}

// KeyHint identifies a public key in a signature: the sha256 of its PEM file.
func KeyHint(key *ecdsa.PublicKey) (string, error) {
	der, err := x509.MarshalPKIXPublicKey(key)
	return digest.Bytes(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der})), err
}
