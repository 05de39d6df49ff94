package frspec

import (
	"archive/zip"
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/ingot-build/ingot/gguf"
	"github.com/ingot-build/ingot/internal/textfile"
	"github.com/ingot-build/ingot/tensor"
)

// MapName names the tensor that maps a draft's rows to token ids.
const MapName = "d2t"

// The suffixes that the text form and SGLang's add to the name of the GGUF form.
const (
	TextSuffix  = ".txt"
	TorchSuffix = ".pt"
)

// Ranks are token ids, the most frequent first.
type Ranks []int32

// Tensor returns the ranks as d2t, which is I32 or I64.
func (r Ranks) Tensor(typ tensor.Type) tensor.Tensor {
	var data []byte
	for _, id := range r {
		if typ == tensor.I64 {
			data = binary.LittleEndian.AppendUint64(data, uint64(id))
		} else {
			data = binary.LittleEndian.AppendUint32(data, uint32(id))
		}
	}
	return tensor.InMemory(MapName, typ, []int64{int64(len(r))}, data)
}

// Model returns the GGUF form: memra's container, which has no room for a receipt.
func (r Ranks) Model(typ tensor.Type) *tensor.Model {
	return &tensor.Model{
		Metadata: tensor.Metadata{{Key: "general.alignment", Value: uint32(32)}},
		Tensors:  []tensor.Tensor{r.Tensor(typ)},
	}
}

// Text returns the text form: one id a line.
func (r Ranks) Text() []byte {
	var text []byte
	for _, id := range r {
		text = append(strconv.AppendInt(text, int64(id), 10), '\n')
	}
	return text
}

// WriteTorch writes SGLang's token map: the list of ids as torch.save stores it.
func (r Ranks) WriteTorch(w io.Writer) error {
	// Pickle's opcodes: protocol 2, an empty list and a mark; each id; append all and stop.
	pickle := []byte("\x80\x02](")
	for _, id := range r {
		pickle = binary.LittleEndian.AppendUint32(append(pickle, 'J'), uint32(id))
	}
	archive := zip.NewWriter(w)
	for _, entry := range [][2]string{{"ranks/data.pkl", string(pickle) + "e."}, {"ranks/version", "3\n"}} {
		file, err := archive.CreateHeader(&zip.FileHeader{Name: entry[0], Method: zip.Store})
		if err == nil {
			_, err = io.WriteString(file, entry[1])
		}
		if err != nil {
			return err
		}
	}
	return archive.Close()
}

// ParseMapType reads the width of d2t: "i32", which "" also means, or "i64".
func ParseMapType(name string) (tensor.Type, error) {
	switch strings.ToLower(name) {
	case "", "i32":
		return tensor.I32, nil
	case "i64":
		return tensor.I64, nil
	}
	return 0, fmt.Errorf("d2t is %q: use i32 or i64", name)
}

// ReadRanks reads the text form, or the d2t of any GGUF file, for a model with
// the given number of tokens. If top is not 0, it returns the first top ids.
func ReadRanks(file tensor.File, vocabulary, top int) (Ranks, error) {
	if top < 0 {
		return nil, fmt.Errorf("top is %d: use a count above 0", top)
	}
	list := rankList{vocabulary: vocabulary, places: map[int32]int{}}
	magic := make([]byte, 4)
	if _, err := file.ReadAt(magic, 0); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	var err error
	switch string(magic) {
	case "GGUF":
		list.unit = "entry"
		var model *tensor.Model
		if model, err = gguf.Read(file); err != nil {
			return nil, err
		}
		err = list.readModel(model)
	case "PK\x03\x04":
		err = errors.New("this is SGLang's form, which is only written: name the .gguf or the .txt")
	default:
		list.unit = "line"
		err = list.readText(io.NewSectionReader(file, 0, file.Size()))
	}
	if err == nil && len(list.ranks) == 0 {
		err = errors.New("it holds no ids")
	}
	if err == nil && len(list.ranks) < top {
		err = fmt.Errorf("it ends at %s %d after %d ids, and %d are needed: ask for fewer, or mine more", list.unit, list.last, len(list.ranks), top)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file.Name(), err)
	}
	return list.ranks[:cmp.Or(top, len(list.ranks))], nil
}

// A rankList checks ids as they are read, so a long file fails by the vocabulary's end.
type rankList struct {
	vocabulary int
	ranks      Ranks
	// places holds the line or entry of each id.
	places map[int32]int
	unit   string
	last   int
}

func (l *rankList) add(id int64) error {
	if id < 0 || id >= int64(l.vocabulary) {
		return fmt.Errorf("%s %d: id %d is outside the model's vocabulary of %d: mine ranks from this model", l.unit, l.last, id, l.vocabulary)
	}
	if first, repeated := l.places[int32(id)]; repeated {
		return fmt.Errorf("%s %d: id %d is a duplicate of %s %d: remove one", l.unit, l.last, id, l.unit, first)
	}
	l.places[int32(id)], l.ranks = l.last, append(l.ranks, int32(id))
	return nil
}

func (l *rankList) readModel(model *tensor.Model) error {
	stored, ok := model.Tensor(MapName)
	if !ok {
		return errors.New("it has no d2t tensor: name a ranks file or a masked draft")
	}
	if stored.Values() > int64(l.vocabulary) {
		return fmt.Errorf("it ranks %d ids, and the model has %d: mine ranks from this model", stored.Values(), l.vocabulary)
	}
	ids, err := stored.ReadIDs()
	for i := 0; i < len(ids) && err == nil; i++ {
		l.last++
		err = l.add(int64(ids[i]))
	}
	return err
}

func (l *rankList) readText(r io.Reader) error {
	lines := bufio.NewScanner(textfile.NewReader(r))
	for lines.Scan() {
		l.last++
		line := strings.TrimSpace(lines.Text())
		if line == "" {
			continue
		}
		id, err := strconv.ParseInt(line, 10, 64)
		if err != nil {
			return fmt.Errorf("line %d: %.40q is not a token id: give one decimal id a line", l.last, line)
		}
		if err := l.add(id); err != nil {
			return err
		}
	}
	if err := lines.Err(); err != nil {
		return fmt.Errorf("line %d: %w: ranks are a GGUF file, or text with one id a line", l.last+1, err)
	}
	return nil
}
