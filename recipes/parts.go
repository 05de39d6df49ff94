package recipes

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/ingot-build/ingot/internal/digest"
	"github.com/ingot-build/ingot/internal/parallel"
	"github.com/ingot-build/ingot/manifest"
)

const (
	// partsName is the folder, inside the output folder, where parts wait to be joined.
	partsName       = ".ingot-parts"
	partReceiptName = "part.json"
	maxParts        = 65535
)

// A Part is one of Count machines that share a build. Number counts from 1.
type Part struct{ Number, Count int }

// ParsePart reads "2/8".
func ParsePart(text string) (Part, error) {
	number, count, _ := strings.Cut(text, "/")
	i, _ := strconv.Atoi(number)
	n, _ := strconv.Atoi(count)
	if i < 1 || i > n || n > maxParts {
		return Part{}, fmt.Errorf("%q is not a part such as 2/8: parts count from 1", text)
	}
	return Part{i, n}, nil
}

// Dir is where the part leaves its files, in a build's output folder.
func (p Part) Dir(output string) string {
	return filepath.Join(output, partsName, fmt.Sprintf("%d-of-%d", p.Number, p.Count))
}

// A partReceipt is what a part tells the join.
type partReceipt struct {
	Part
	// Build is the digest of ingot's version and the resolved recipe.
	Build   string
	Sources []partSource
	Outputs []manifest.Output
}

// A partSource is a file that a part hashed, with its times as the part saw them.
type partSource struct {
	Source, File, SHA256 string
	Modified, Changed    int64
}

// shared returns the steps that parts can write: those that wait for no model to run.
func (p *Plan) shared() ([]*step, error) {
	steps := slices.DeleteFunc(slices.Clone(p.steps), func(s *step) bool {
		return s.work == nil || !s.written() || slices.ContainsFunc(s.ancestors(), (*step).pinned)
	})
	if len(steps) == 0 {
		return nil, errors.New("every file of this recipe waits for a stage that runs a model, which parts cannot share: build that stage first and name its file in its place")
	}
	return steps, nil
}

func (p *Plan) identity() (string, error) {
	recipe, err := json.Marshal(p.recipe)
	return digest.Bytes(append(recipe, Version()...)), err
}

// RunPart writes one part's share of the files into part.Dir, reading only the
// shards that they come from. A run with Options.Join completes the build.
func (p *Plan) RunPart(ctx context.Context, part Part) (outputs []manifest.Output, err error) {
	steps, err := p.shared()
	if err != nil {
		return nil, err
	}
	p.options.Dir, p.options.Receipt = part.Dir(p.options.Dir), partReceiptName
	if err := os.MkdirAll(p.options.Dir, 0o777); err != nil {
		return nil, err
	}
	b, err := p.newBuild()
	if err != nil {
		return nil, err
	}
	defer func() { b.folder.close(true) }()
	// Neighbouring files go to one part, because they come from the same shards.
	b.share = map[string]bool{}
	var files []plannedFile
	for _, s := range steps {
		for i, file := range s.files {
			if i*part.Count/len(s.files) == part.Number-1 {
				b.share[file.Name], files = true, append(files, file)
			}
		}
	}
	inputs := p.filesRead(files)
	for _, file := range pinnedFiles(sourcesOf(steps...)) {
		if !file.holdsWeights() && !slices.Contains(inputs, file) {
			inputs = append(inputs, file)
		}
	}
	if err := b.write(ctx, steps, inputs); err != nil {
		return nil, err
	}
	receipt := partReceipt{Part: part, Outputs: []manifest.Output{}}
	for _, s := range steps {
		receipt.Outputs = append(receipt.Outputs, s.outputs...)
	}
	for _, file := range inputs {
		receipt.Sources = append(receipt.Sources, partSource{file.folder.record.Name, file.name, file.sha256, file.identity.Modified, file.identity.Changed})
	}
	return receipt.Outputs, b.commitPart(ctx, receipt)
}

func (b *build) commitPart(ctx context.Context, receipt partReceipt) (err error) {
	if receipt.Build, err = b.identity(); err != nil {
		return err
	}
	data, err := json.Marshal(receipt)
	if err != nil {
		return err
	}
	if _, err := b.folder.put(ctx, partReceiptName, data); err != nil {
		return err
	}
	return b.folder.commit()
}

// readParts returns the receipts of this build's parts, all of which must be there.
func (b *build) readParts() ([]partReceipt, error) {
	identity, err := b.identity()
	if err != nil {
		return nil, err
	}
	root := filepath.Join(b.options.Dir, partsName)
	folders, _ := os.ReadDir(root)
	byCount := map[int][]partReceipt{}
	var best []partReceipt
	for _, folder := range folders {
		var receipt partReceipt
		data, _ := os.ReadFile(filepath.Join(root, folder.Name(), partReceiptName))
		if json.Unmarshal(data, &receipt) != nil || receipt.Build != identity || filepath.Base(receipt.Dir("")) != folder.Name() {
			continue
		}
		byCount[receipt.Count] = append(byCount[receipt.Count], receipt)
		if best = byCount[receipt.Count]; len(best) == receipt.Count {
			return best, nil
		}
	}
	if best == nil {
		return nil, fmt.Errorf("%s holds no parts of this build: run them with --part, from the same recipe, parameters, revision and version of ingot", b.options.Dir)
	}
	var missing []string
	for number := 1; number <= min(best[0].Count, maxParts); number++ {
		if !slices.ContainsFunc(best, func(r partReceipt) bool { return r.Number == number }) {
			missing = append(missing, fmt.Sprintf("%d/%d", number, best[0].Count))
		}
	}
	return nil, fmt.Errorf("parts are missing or from another recipe: run --part %s", strings.Join(missing, ", "))
}

// join takes the shared steps from the parts.
func (b *build) join(ctx context.Context) error {
	steps, err := b.shared()
	if err != nil {
		return err
	}
	parts, err := b.readParts()
	if err != nil {
		return err
	}
	if err := b.adoptSources(ctx, sourcesOf(steps...), parts); err != nil {
		return err
	}
	for _, s := range steps {
		s.outputs = make([]manifest.Output, len(s.files))
		paths := make([]string, len(s.files))
		err := parallel.For(ctx, len(s.files), func(i int) (err error) {
			s.outputs[i], paths[i], err = b.findPartFile(s.files[i], parts)
			return err
		})
		if err != nil {
			return err
		}
		for i, output := range s.outputs {
			b.folder.stage(output.File, paths[i])
		}
		if err := b.settle(s, nil); err != nil {
			return b.recipe.blame(s.Stage, err)
		}
	}
	return nil
}

// adoptSources takes the parts' digests for the files that are still as they saw
// them, hashes the others, and checks that all agree.
func (b *build) adoptSources(ctx context.Context, sources []*sourceFolder, parts []partReceipt) error {
	each := func(visit func(file *sourceFile, seen partSource, part Part)) {
		for _, file := range pinnedFiles(sources) {
			for _, part := range parts {
				if i := slices.IndexFunc(part.Sources, func(s partSource) bool { return s.Source == file.folder.record.Name && s.File == file.name }); i >= 0 {
					visit(file, part.Sources[i], part.Part)
				}
			}
		}
	}
	each(func(file *sourceFile, seen partSource, _ Part) {
		if file.holdsWeights() && file.settled && file.identity.Modified == seen.Modified && file.identity.Changed == seen.Changed {
			file.sha256 = seen.SHA256
		}
	})
	err := b.hashSources(ctx, sources, b.options.Progress)
	if err != nil {
		return err
	}
	each(func(file *sourceFile, seen partSource, part Part) {
		if file.known() != seen.SHA256 {
			err = errors.Join(err, fmt.Errorf("part %d/%d read another %s: run it again", part.Number, part.Count, file.Name()))
		}
	})
	return err
}

// findPartFile checks a part's file, which an interrupted join may have moved already.
func (b *build) findPartFile(file plannedFile, parts []partReceipt) (output manifest.Output, path string, err error) {
	for _, part := range parts {
		i := slices.IndexFunc(part.Outputs, func(o manifest.Output) bool { return o.Name == file.Name })
		if i < 0 {
			continue
		}
		output, path = part.Outputs[i], filepath.Join(part.Dir(b.options.Dir), file.Name)
		if !isRegular(path) {
			path = b.folder.finalPath(file.Name)
		}
		if sum, _ := digestOfPath(b.cache, path); sum != output.SHA256 || !hasSize(path, file.Size) || !startsWith(path, file.Header) {
			err = fmt.Errorf("%s is missing, damaged or from other sources: run --part %d/%d again", file.Name, part.Number, part.Count)
		}
		return output, path, err
	}
	return output, "", fmt.Errorf("no part wrote %s: run the parts again on these sources", file.Name)
}

func startsWith(path string, header []byte) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	found := make([]byte, len(header))
	_, err = io.ReadFull(file, found)
	return err == nil && bytes.Equal(found, header)
}
