package audit

import (
	"context"
	"crypto/ecdsa"
	"errors"
	"strings"

	"github.com/ingot-build/ingot/manifest"
)

// VerifyOptions widen a check beyond the files and their receipts.
type VerifyOptions struct {
	// Key, if set, must have signed the files.
	Key *ecdsa.PublicKey
	// Sources are copies of sources, each "NAME=PATH" or "PATH". They are hashed.
	Sources []string
	// Sampling, unless it is zero, derives rows from the sources again.
	Sampling Sampling
	Progress Progress
}

// Verify checks the target, and lists what its receipts claim beyond that. A
// failed check is a finding and no error.
func (t *Target) Verify(ctx context.Context, opts VerifyOptions) (manifest.Findings, error) {
	hashing := t.hashing(opts.Progress)
	hashing.Key = opts.Key
	findings, _, err := t.Receipts.Verify(ctx, hashing)
	if err != nil || t.Err() != nil {
		return findings, err
	}
	if len(opts.Sources) == 0 && opts.Sampling.Rows == 0 {
		for _, m := range t.Manifests {
			for _, s := range m.Sources {
				claimSource(&findings, s)
			}
			claimStages(&findings, m.Manifest, false)
		}
		return findings, nil
	}
	m, err := t.Manifest()
	if err != nil {
		findings.Add(manifest.Failed, "sources", "not compared: %v", err)
		return findings, nil
	}
	sources, err := newLocator(m.Manifest, opts.Sources)
	if err != nil {
		return nil, err
	}
	sampled := opts.Sampling.Rows > 0
	if err := sources.check(ctx, &findings, sampled, opts.Progress); err != nil {
		return nil, err
	}
	if sampled {
		if err := t.sample(ctx, &findings, m, sources, opts); err != nil {
			if ctx.Err() != nil {
				return nil, err
			}
			findings.Add(manifest.Failed, "sample", "%v", err)
		}
	}
	claimStages(&findings, m.Manifest, sampled)
	return findings, nil
}

func (t *Target) hashing(progress Progress) manifest.VerifyOptions {
	opts := manifest.VerifyOptions{Progress: progress.hashing}
	if t.remote != nil {
		opts.Listed = t.remote.Digest
	}
	return opts
}

// check compares the user's copies with the manifest, and with all the models on the Hub and built in too.
func (l *locator) check(ctx context.Context, findings *manifest.Findings, all bool, progress Progress) error {
	for _, pinned := range l.Sources {
		if l.copies[pinned.Name] == "" && (!all || isLocal(pinned) || l.OnlyRunOn(pinned.Name)) {
			claimSource(findings, pinned)
			continue
		}
		s, err := l.open(ctx, pinned.Name)
		if err != nil {
			return err
		}
		if len(pinned.Files) == 1 && s.File != "" {
			pinned.Files = []manifest.File{{Name: s.File, Size: pinned.Files[0].Size, SHA256: pinned.Files[0].SHA256}}
		}
		found, err := pinned.CheckFiles(ctx, s, manifest.VerifyOptions{Listed: s.Digest, Progress: progress.hashing})
		if err = errors.Join(err, s.Close()); err != nil {
			return err
		}
		*findings = append(*findings, found...)
	}
	return nil
}

func isLocal(s manifest.Source) bool { return strings.HasPrefix(s.Name, "./") }

func claimSource(findings *manifest.Findings, s manifest.Source) {
	hint := ""
	if isLocal(s) {
		hint = " (--source PATH)"
	}
	findings.Add(manifest.Claimed, "source "+s.Name, "%s, not opened%s", manifest.Count(len(s.Files), "file"), hint)
}

func claimStages(findings *manifest.Findings, m *manifest.Manifest, sampled bool) {
	var lazy []string
	for _, stage := range m.Stages {
		if stage.Pinned() {
			findings.Add(manifest.Claimed, "stage "+stage.ID, "ran a model on %s, and repeats on that kind of device only (ingot reproduce --rerun)", stage.Device)
		} else {
			lazy = append(lazy, stage.ID)
		}
	}
	what := "these bytes from the sources (--sample, or ingot reproduce)"
	if sampled {
		what = "what was not sampled (ingot reproduce)"
	}
	if len(lazy) > 0 {
		findings.Add(manifest.Claimed, "stages", "that %s made %s", manifest.Some(lazy), what)
	}
}
