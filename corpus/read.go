package corpus

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/text/encoding"

	"github.com/ingot-build/ingot/internal/textfile"
	"github.com/ingot-build/ingot/tensor"
	"github.com/ingot-build/ingot/tokenizer"
)

// Prompts are held in memory. A run uses thousands, so these limits leave room.
const (
	maxPrompts   = 1 << 22
	maxFileBytes = 4 << 30
)

// DefaultClass is the class of a prompt that has no other.
const DefaultClass = "default"

// A rowReader passes each prompt of a file to add, as JSON, with its place in the file.
type rowReader func(file tensor.File, add func(place string, row []byte) error) error

var rowReaders = map[string]rowReader{
	".json": readJSONRows, ".jsonl": readJSONRows, ".ndjson": readJSONRows, ".parquet": readParquetRows,
}

var textExtensions = []string{".txt", ".md"}

const knownExtensions = ".txt, .md, .json, .jsonl or .parquet"

// PromptFiles lists the files that ReadPrompts reads: file, or if that is empty,
// those of folder and its subfolders that can hold prompts.
func PromptFiles(folder tensor.Folder, file string) ([]string, error) {
	if file != "" {
		if !holdsPrompts(file) {
			return nil, fmt.Errorf("%s: prompts are read from %s files; rename or convert it", file, knownExtensions)
		}
		return []string{file}, nil
	}
	names, err := listDeep(folder)
	if err != nil {
		return nil, err
	}
	names = slices.DeleteFunc(names, func(name string) bool { return !holdsPrompts(name) || describesFolder(name) })
	if len(names) == 0 {
		return nil, fmt.Errorf("%s holds no %s file of prompts", folder.Name(), knownExtensions)
	}
	slices.Sort(names)
	return names, nil
}

func extension(name string) string { return strings.ToLower(path.Ext(name)) }

func holdsPrompts(name string) bool {
	return rowReaders[extension(name)] != nil || slices.Contains(textExtensions, extension(name))
}

// describesFolder picks out hidden files and what a dataset says about itself.
func describesFolder(name string) bool {
	name = strings.ToLower(name)
	stem := strings.TrimSuffix(path.Base(name), path.Ext(name))
	return strings.Contains("/"+name, "/.") || strings.HasPrefix(name, "__macosx/") ||
		slices.Contains([]string{"readme", "license", "licence", "dataset_info", "dataset_infos"}, stem)
}

// listDeep walks a folder on disk, whose List stops at the top. A repository's does not.
func listDeep(folder tensor.Folder) (names []string, err error) {
	local, ok := folder.(interface{ Path(name string) string })
	if !ok || local.Path(".") == "" {
		return folder.List()
	}
	err = fs.WalkDir(os.DirFS(local.Path(".")), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			names = append(names, name)
		}
		return err
	})
	return names, err
}

// ReadPrompts reads the files that PromptFiles lists. A prompt's class is its
// "class" or "category" field, else its subfolder, else in a folder the name of
// its JSON or Parquet file.
func ReadPrompts(folder tensor.Folder, file string) ([]Prompt, error) {
	names, err := PromptFiles(folder, file)
	if err != nil {
		return nil, err
	}
	var prompts []Prompt
	for _, name := range names {
		class := DefaultClass
		if file == "" {
			class = classOfFile(name)
		}
		if prompts, err = appendFile(prompts, folder, name, class); err != nil {
			return nil, err
		}
	}
	if len(prompts) == 0 {
		return nil, fmt.Errorf("%s holds no prompts", cmp.Or(file, folder.Name()))
	}
	return prompts, nil
}

func classOfFile(name string) string {
	if subfolder, _, nested := strings.Cut(name, "/"); nested {
		return className(subfolder)
	}
	if rowReaders[extension(name)] != nil {
		return className(strings.TrimSuffix(name, path.Ext(name)))
	}
	return DefaultClass
}

func className(name string) string { return strings.ToLower(strings.TrimSpace(name)) }

func appendFile(prompts []Prompt, folder tensor.Folder, name, class string) ([]Prompt, error) {
	file, err := folder.Open(name)
	if err != nil {
		return nil, err
	}
	if file.Size() > maxFileBytes {
		return nil, fmt.Errorf("%s is over %d GiB: take a sample of it", name, maxFileBytes>>30)
	}
	read := rowReaders[extension(name)]
	if read == nil {
		data, err := readText(file)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		if text := strings.TrimSpace(unixNewlines.Replace(string(data))); text != "" {
			prompts = append(prompts, Prompt{Name: name, Class: class, Chat: tokenizer.UserChat(text)})
		}
		return prompts, nil
	}
	err = read(file, func(place string, row []byte) error {
		prompt, err := parsePrompt(string(row))
		switch {
		case errors.Is(err, errBlank):
			return nil
		case err != nil:
			return fmt.Errorf("%s: %w", place, err)
		case len(prompts) == maxPrompts:
			return fmt.Errorf("there are over %d prompts: take a sample", maxPrompts)
		}
		prompt.Name, prompt.Class = name+", "+place, cmp.Or(prompt.Class, class)
		prompts = append(prompts, prompt)
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return prompts, nil
}

var unixNewlines = strings.NewReplacer("\r\n", "\n", "\r", "\n")

func readText(file tensor.File) ([]byte, error) {
	data, err := io.ReadAll(textfile.NewReader(io.NewSectionReader(file, 0, file.Size())))
	if errors.Is(err, encoding.ErrInvalidUTF8) {
		return nil, errors.New("it is not UTF-8 text; save it as UTF-8")
	}
	return data, err
}

// readJSONRows reads values that follow one another, or one list of them, under
// either extension, since people mix the two up.
func readJSONRows(file tensor.File, add func(place string, row []byte) error) error {
	data, err := readText(file)
	if err != nil {
		return err
	}
	line, counted := 1, int64(0)
	placeOf := func(offset int64) string {
		line += bytes.Count(data[counted:max(offset, counted)], []byte("\n"))
		counted = max(offset, counted)
		return fmt.Sprintf("line %d", line)
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	inList := isListOfPrompts(data)
	if inList {
		if _, err := decoder.Token(); err != nil {
			return err
		}
	}
	for !inList || decoder.More() {
		rest := data[decoder.InputOffset():]
		start := int64(len(data) - len(bytes.TrimLeft(rest, ", \t\r\n")))
		var row json.RawMessage
		if err := decoder.Decode(&row); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return fmt.Errorf("%s: %w; each prompt must be a JSON string or object", placeOf(start), err)
		}
		if err := add(placeOf(start), row); err != nil {
			return err
		}
	}
	if rest := bytes.TrimSpace(data[decoder.InputOffset():]); inList && string(rest) != "]" {
		return fmt.Errorf("%s: the file must end where its list of prompts does", placeOf(decoder.InputOffset()))
	}
	return nil
}

// isListOfPrompts tells a list of prompts from the list of one prompt's messages.
func isListOfPrompts(data []byte) bool {
	decoder := json.NewDecoder(bytes.NewReader(data))
	if opening, _ := decoder.Token(); opening != json.Delim('[') {
		return false
	}
	var first struct{ Role, From, Content, Value json.RawMessage }
	isMessage := decoder.Decode(&first) == nil && (first.Role != nil && first.Content != nil || first.From != nil && first.Value != nil)
	return !isMessage
}
