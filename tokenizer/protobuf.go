package tokenizer

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/ingot-build/ingot/tensor"
)

// The field numbers of SentencePiece's ModelProto, and of the messages in it.
const (
	fieldPiece, fieldTrainer          = 1, 2
	fieldText, fieldScore, fieldType  = 1, 2, 3
	fieldAlgorithm, algorithmValueBPE = 3, 2
)

// isSentencePiece reports whether data starts as a ModelProto does.
func isSentencePiece(data []byte) bool {
	number, typ, _ := protowire.ConsumeTag(data)
	return number == fieldPiece && typ == protowire.BytesType
}

func (v *vocabulary) readSentencePiece(folder tensor.Folder, model []byte, config *config) error {
	id, algorithm := 0, uint64(0)
	err := eachProtoField(model, func(number protowire.Number, _ uint64, message []byte) error {
		switch number {
		case fieldPiece:
			id++
			return v.readPiece(id-1, message)
		case fieldTrainer:
			return eachProtoField(message, func(number protowire.Number, value uint64, _ []byte) error {
				if number == fieldAlgorithm {
					algorithm = value
				}
				return nil
			})
		}
		return nil
	})
	if err == nil && algorithm != algorithmValueBPE {
		err = errors.New("it is cut short or not a BPE model, the only kind that is supported")
	}
	if err != nil {
		return fmt.Errorf("tokenizer.model: %w", err)
	}
	var added map[string]int
	if err := readJSON(folder, "added_tokens.json", &added); err != nil {
		return err
	}
	for _, token := range slices.Sorted(maps.Keys(added)) {
		v.set(added[token], token, typeUserDefined, -1000)
	}
	for _, token := range config.addedTokens() {
		v.add(token)
	}
	return nil
}

func (v *vocabulary) readPiece(id int, piece []byte) error {
	var text string
	var score float32
	typ := typeNormal
	err := eachProtoField(piece, func(number protowire.Number, value uint64, data []byte) error {
		switch {
		case number == fieldText:
			text = string(data)
		case number == fieldScore:
			score = math.Float32frombits(uint32(value))
		// As upstream, a piece is user-defined only if the configuration adds it.
		case number == fieldType && value >= uint64(typeNormal) && value <= uint64(typeByte) && int32(value) != typeUserDefined:
			typ = int32(value)
		}
		return nil
	})
	v.set(id, text, typ, score)
	return err
}

// eachProtoField passes a field's content as value if it is a number, else as data.
func eachProtoField(message []byte, visit func(number protowire.Number, value uint64, data []byte) error) error {
	for len(message) > 0 {
		number, typ, size := protowire.ConsumeField(message)
		if size < 0 {
			return protowire.ParseError(size)
		}
		content := message[protowire.SizeTag(number):size]
		var value uint64
		var data []byte
		switch typ {
		case protowire.VarintType:
			value, _ = protowire.ConsumeVarint(content)
		case protowire.Fixed32Type:
			bits, _ := protowire.ConsumeFixed32(content)
			value = uint64(bits)
		case protowire.BytesType:
			data, _ = protowire.ConsumeBytes(content)
		}
		if err := visit(number, value, data); err != nil {
			return err
		}
		message = message[size:]
	}
	return nil
}
