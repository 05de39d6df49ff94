package tokenizer

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"

	"github.com/ingot-build/ingot/internal/textfile"
	"github.com/ingot-build/ingot/tensor"
)

// Options describes the model that a checkpoint's tokenizer belongs to.
type Options struct {
	// Rows is the number of rows in the embedding. A shorter tokenizer is
	// padded, and a longer one is refused. 0 takes config.json's vocab_size.
	Rows int
	// Architecture is GGUF's name for the model, such as "llama" or "gemma3".
	Architecture string
	// Pre, if set, is written as tokenizer.ggml.pre in place of the name that
	// the tokenizer's split rules have.
	Pre string
}

// ErrUnknownSplit means that no name in GGUF stands for a tokenizer's split
// rules, so Options.Pre has to choose one.
var ErrUnknownSplit = errors.New("unknown split rules")

// FromCheckpoint returns the tokenizer.* metadata for a checkpoint, as
// llama.cpp's converter writes it.
func FromCheckpoint(folder tensor.Folder, options Options) (tensor.Metadata, error) {
	metadata, err := fromCheckpoint(folder, options)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", folder.Name(), err)
	}
	return metadata, nil
}

func fromCheckpoint(folder tensor.Folder, options Options) (tensor.Metadata, error) {
	var model modelConfig
	if err := readJSON(folder, "config.json", &model); err != nil {
		return nil, err
	}
	if sizes := model.numbers("vocab_size"); options.Rows == 0 && len(sizes) > 0 {
		options.Rows = sizes[0]
	}
	if options.Rows < 1 || options.Rows > maxTokens {
		return nil, fmt.Errorf("the embedding has %d rows, and a vocabulary may have 1 to %d", options.Rows, maxTokens)
	}
	config, err := readConfig(folder)
	if err != nil {
		return nil, err
	}
	pieces, hasPieces, err := readOptional(folder, "tokenizer.model")
	if err != nil {
		return nil, err
	}
	words := newVocabulary(options.Rows)
	// Llama 3 has a tiktoken file of the same name, which tokenizer.json repeats.
	hasPieces = hasPieces && isSentencePiece(pieces)
	spec, err := readSpec(folder, !hasPieces)
	if err != nil {
		return nil, err
	}

	metadata := tensor.Metadata{{Key: keyModel, Value: modelSentencePiece}, {Key: keyPre, Value: "default"}}
	switch {
	case hasPieces:
		err = words.readSentencePiece(folder, pieces, config)
	case spec == nil:
		err = errors.New("found neither tokenizer.json nor a SentencePiece tokenizer.model; copy the tokenizer's files from the model that this one was made from")
	case spec.model.ByteFallback:
		words.readFallbackBPE(spec, config)
	default:
		err = words.readByteLevel(spec, config, options.Pre, &metadata)
	}
	if err != nil {
		return nil, err
	}
	if options.Architecture == "gemma3" {
		// Gemma 3's text-only checkpoints keep the image token and drop its row.
		maps.DeleteFunc(words.rowless, func(_ int, token string) bool { return token == "<image_soft_token>" })
	}
	if err := words.finish(&metadata); err != nil {
		return nil, err
	}
	if spec != nil && len(spec.merges) > 0 && !spec.model.ByteFallback {
		metadata.Set(keyMerges, spec.merges)
	}
	setRoles(&metadata, model, spec, config, options.Rows)
	if err := setTemplates(&metadata, folder, config); err != nil {
		return nil, err
	}
	setTextRules(&metadata, spec, config, options)
	return metadata, nil
}

// setTextRules records what happens to text before it is split.
func setTextRules(metadata *tensor.Metadata, spec *spec, config *config, options Options) {
	if spec != nil {
		for _, step := range spec.normalizer.flatten() {
			if step.Type == "NFC" {
				metadata.Set(keyNFC, true)
			}
		}
		for _, step := range spec.preTokenizer.flatten() {
			if step.Type == "Metaspace" && step.PrependScheme != "" {
				metadata.Set(keyPrependScheme, step.PrependScheme)
			}
		}
	}
	if config.CleanSpaces != nil {
		metadata.Set(keyCleanSpaces, *config.CleanSpaces)
	}
	switch options.Architecture {
	case "gemma3":
		metadata.Set(keySpacePrefix, false)
	case "llama":
		if config.AddPrefixSpace != nil {
			metadata.Set(keySpacePrefix, *config.AddPrefixSpace)
		}
		// The upstream converter's rule for StarCoder's vocabulary, which SmolLM shares the size of.
		if options.Rows == 49152 {
			metadata.Set(keyAddBOS, false)
		}
	}
}

func readOptional(folder tensor.Folder, name string) (data []byte, found bool, err error) {
	data, err = tensor.ReadFile(folder, name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, false, nil
	}
	return data, err == nil, err
}

// readText returns nothing for a file that is not there.
func readText(folder tensor.Folder, name string) (text []byte, found bool, err error) {
	data, found, err := readOptional(folder, name)
	if !found {
		return nil, false, err
	}
	if text, err = textfile.Decode(data); err != nil {
		return nil, false, fmt.Errorf("%s: %w; save it as UTF-8", name, err)
	}
	return text, true, nil
}

// readJSON leaves value as it is if the file is not there.
func readJSON(folder tensor.Folder, name string, value any) error {
	text, found, err := readText(folder, name)
	if !found {
		return err
	}
	if err := json.Unmarshal(text, value); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}
