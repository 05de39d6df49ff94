package manifest

import (
	"fmt"
	"slices"
)

// A Status tells what was checked from what is only claimed.
type Status string

// The outcomes of a check.
const (
	// Checked means that the claim was computed again and holds.
	Checked Status = "checked"
	// Claimed means that a receipt says so, and nothing here could test it.
	Claimed Status = "claimed"
	Failed  Status = "failed"
)

// A Finding is the outcome of one check.
type Finding struct {
	Status Status `json:"status"`
	// Subject is a file, a source or a stage.
	Subject string `json:"subject"`
	Detail  string `json:"detail"`
}

// Findings lists outcomes in the order of their checks.
type Findings []Finding

// Add appends a finding.
func (f *Findings) Add(status Status, subject, format string, args ...any) {
	*f = append(*f, Finding{status, subject, fmt.Sprintf(format, args...)})
}

// With returns the findings that have the given status.
func (f Findings) With(status Status) Findings {
	return slices.DeleteFunc(slices.Clone(f), func(finding Finding) bool { return finding.Status != status })
}

// Err describes the first failure, and is nil if there is none.
func (f Findings) Err() error {
	if failed := f.With(Failed); len(failed) > 0 {
		return fmt.Errorf("%s: %s", failed[0].Subject, failed[0].Detail)
	}
	return nil
}

// Short abbreviates a digest for messages.
func Short(sha256 string) string { return sha256[:min(len(sha256), 12)] }

// differs shows two digests from where they part, so that both never look alike.
func differs(got, want string) string {
	if Short(got) == Short(want) {
		return fmt.Sprintf("is %s, not %s", got, want)
	}
	return fmt.Sprintf("is %s, not %s", Short(got), Short(want))
}
