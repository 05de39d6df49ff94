package corpus

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/ingot-build/ingot/internal/atomicfile"
	"github.com/ingot-build/ingot/internal/textfile"
)

// A corpus file is JSON Lines: a header, each record, then the mass if there is one.
const (
	fileFormat  = "ingot-corpus"
	fileVersion = 1
)

// maxVocabulary bounds what a header can make its readers allocate.
const maxVocabulary = 1 << 24

type fileHeader struct {
	Format  string `json:"format"`
	Version int    `json:"version"`
	Header
	Records int  `json:"records"`
	Mass    bool `json:"mass"`
}

// Write writes the corpus's file. Equal corpora give equal bytes.
func (c *Corpus) Write(w io.Writer) error {
	buffered := bufio.NewWriter(w)
	encoder := json.NewEncoder(buffered)
	err := encoder.Encode(fileHeader{fileFormat, fileVersion, c.Header, len(c.Records), c.Mass != nil})
	for i := 0; i < len(c.Records) && err == nil; i++ {
		err = encoder.Encode(c.Records[i])
	}
	if c.Mass != nil && err == nil {
		err = encoder.Encode(c.Mass)
	}
	if err != nil {
		return err
	}
	return buffered.Flush()
}

// Save replaces the file at path, with records and mass together or not at all.
func (c *Corpus) Save(path string) error {
	file, err := atomicfile.Create(path)
	if err != nil {
		return err
	}
	defer file.Discard()
	if err := c.Write(file); err != nil {
		return err
	}
	return file.Commit()
}

// Load reads the corpus at path.
func Load(path string) (*Corpus, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	c, err := Read(file, path)
	return c, errors.Join(err, file.Close())
}

// ErrNotCorpus means that a file does not start as a corpus does.
var ErrNotCorpus = errors.New("not a corpus that ingot wrote")

// Read reads a corpus's file, which errors call name.
func Read(r io.Reader, name string) (*Corpus, error) {
	decoder := json.NewDecoder(textfile.NewReader(r))
	var header fileHeader
	if err := decoder.Decode(&header); err != nil || header.Format != fileFormat {
		return nil, fmt.Errorf("%s is %w", name, ErrNotCorpus)
	}
	if header.Version < 1 || header.Version > fileVersion {
		return nil, fmt.Errorf("%s is a corpus of version %d, and this ingot reads up to %d: upgrade it", name, header.Version, fileVersion)
	}
	c, err := readBody(decoder, header)
	if err != nil {
		return nil, fmt.Errorf("%s is damaged: %w; copy or mine it again", name, err)
	}
	return c, nil
}

func readBody(decoder *json.Decoder, header fileHeader) (*Corpus, error) {
	c := &Corpus{Header: header.Header}
	vocabulary := c.Model.Vocabulary
	if vocabulary < 1 || vocabulary > maxVocabulary || len(c.Runs) == 0 {
		return nil, fmt.Errorf("its header gives %d tokens and %d runs", vocabulary, len(c.Runs))
	}
	for i := range header.Records {
		var record Record
		if err := decoder.Decode(&record); err != nil {
			return nil, fmt.Errorf("record %d of %d: %w", i+1, header.Records, err)
		}
		if err := record.check(vocabulary); err != nil {
			return nil, fmt.Errorf("record %d: %w", i+1, err)
		}
		c.Records = append(c.Records, record)
	}
	if header.Mass {
		if err := decoder.Decode(&c.Mass); err != nil || c.Mass == nil || !c.Mass.fits(vocabulary) {
			return nil, errors.New("its mass is missing or cut short")
		}
	}
	if decoder.More() {
		return nil, errors.New("more follows its end (corpora are merged by ingot ranks, not by joining the files)")
	}
	return c, nil
}

func (r Record) check(vocabulary int) error {
	ids := r.IDs()
	if i := slices.IndexFunc(ids, func(id int32) bool { return id < 0 || int(id) >= vocabulary }); i >= 0 {
		return fmt.Errorf("token %d is outside the vocabulary of %d", ids[i], vocabulary)
	}
	return nil
}
