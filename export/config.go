package export

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/ingot-build/ingot/convert"
	"github.com/ingot-build/ingot/internal/textfile"
	"github.com/ingot-build/ingot/tensor"
)

type object = map[string]any

// config returns the source's config.json, changed to say what is written.
func (p *Plan) config() ([]byte, error) {
	text, err := textfile.Decode(p.sourceConfig)
	if err != nil {
		return nil, err
	}
	var config object
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(&config); err != nil {
		return nil, fmt.Errorf("%s: %w", convert.ConfigName, err)
	}
	language, nested := config["text_config"].(object)
	if !nested {
		language = config
	}
	for _, level := range []object{config, language} {
		for _, key := range []string{"quantization_config", "compression_config", "mtp_num_hidden_layers"} {
			delete(level, key)
		}
		level["dtype"] = map[tensor.Type]string{tensor.BF16: "bfloat16", tensor.F16: "float16"}[p.floats]
		// Older releases of transformers know only this name, and assume F32 without it.
		if _, given := level["torch_dtype"]; given {
			level["torch_dtype"] = level["dtype"]
		}
	}
	if p.geometry.HeadWeights() != nil {
		language["mtp_num_hidden_layers"] = p.heads
	}
	if quantization := p.quantization(); quantization != nil {
		config["quantization_config"] = quantization
	}
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	err = encoder.Encode(config)
	return out.Bytes(), err
}

func (s scheme) format() string {
	if s.nvfp4 {
		return "nvfp4-pack-quantized"
	}
	return "pack-quantized"
}

func (s scheme) weights() object {
	weights := object{"num_bits": s.bits, "type": "int", "symmetric": true, "strategy": "group", "group_size": s.group, "dynamic": false}
	if s.nvfp4 {
		weights["type"], weights["strategy"], weights["scale_dtype"] = "float", "tensor_group", "torch.float8_e4m3fn"
	}
	return weights
}

// quantization is compressed-tensors' description of the modules, or nil if all are plain.
func (p *Plan) quantization() object {
	bySchemes := p.byScheme()
	ignore := append([]string{"re:.*lm_head$"}, patterns(bySchemes[plain])...)
	for _, t := range p.others {
		if convert.PartOf(t.Name) == convert.Vision {
			tower, _, _ := strings.Cut(convert.ShortName(t.Name), ".")
			ignore = append(ignore, `re:.*`+tower+`\..*`)
		}
	}
	slices.Sort(ignore)
	delete(bySchemes, plain)
	if len(bySchemes) == 0 {
		return nil
	}
	groups, format := object{}, ""
	for i, s := range sortedSchemes(bySchemes) {
		groups[fmt.Sprint("group_", i)] = object{
			"targets": patterns(bySchemes[s]), "format": s.format(), "weights": s.weights(), "input_activations": nil, "output_activations": nil,
		}
		if i == 0 {
			format = s.format()
		} else if format != s.format() {
			format = "mixed-precision"
		}
	}
	var cache any
	if p.cacheScales != nil {
		cache = object{"num_bits": 8, "type": "float", "symmetric": true, "strategy": "tensor", "dynamic": false}
	}
	return object{
		"quant_method": "compressed-tensors", "quantization_status": "compressed", "format": format,
		"config_groups": groups, "ignore": slices.Compact(ignore), "kv_cache_scheme": cache,
	}
}

// byScheme groups the matrices within the model's blocks and head.
func (p *Plan) byScheme() map[scheme][]*module {
	groups := map[scheme][]*module{}
	for _, m := range p.modules {
		if len(m.Shape) > 1 && strings.Contains(m.name(), ".") {
			groups[m.scheme] = append(groups[m.scheme], m)
		}
	}
	return groups
}

func sortedSchemes(groups map[scheme][]*module) []scheme {
	return slices.SortedFunc(maps.Keys(groups), func(a, b scheme) int { return strings.Compare(a.String(), b.String()) })
}

// patterns match exactly the given modules, under whatever wrappers transformers and
// vLLM put before them. One pattern serves a module in all of its layers.
func patterns(modules []*module) (all []string) {
	quote := func(name string) string { return strings.ReplaceAll(regexp.QuoteMeta(name), `\*`, `\d+`) }
	layers := map[string][]string{}
	for _, m := range modules {
		numbered, inTrunk := strings.CutPrefix(m.name(), "layers.")
		if layer, rest, _ := strings.Cut(numbered, "."); inTrunk {
			layers[rest] = append(layers[rest], layer)
		} else {
			all = append(all, `re:.*`+quote(m.name())+`$`)
		}
	}
	for rest, numbers := range layers {
		all = append(all, `re:.*model\.layers\.(`+strings.Join(numbers, "|")+`)\.`+quote(rest)+`$`)
	}
	slices.Sort(all)
	return all
}
