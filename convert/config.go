package convert

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/ingot-build/ingot/safetensors"
	"github.com/ingot-build/ingot/tensor"
)

// ConfigName is the file that describes a checkpoint.
const ConfigName = "config.json"

// Real models stay far below these limits, which keep a plan small and every
// product of three sizes within 64 bits.
const (
	maxLayers = 1024
	maxSize   = 1 << 20
)

// A Config is the part of config.json that conversion needs. Fields under
// text_config are lifted to the top, and absent ones have transformers' defaults.
type Config struct {
	Vocabulary   int64   `json:"vocab_size"`
	Hidden       int64   `json:"hidden_size"`
	Layers       int     `json:"num_hidden_layers"`
	Intermediate int64   `json:"intermediate_size"`
	Heads        int64   `json:"num_attention_heads"`
	KVHeads      int64   `json:"num_key_value_heads"`
	HeadSize     int64   `json:"head_dim"`
	Context      int64   `json:"max_position_embeddings"`
	NormEpsilon  float64 `json:"rms_norm_eps"`
	Activation   string  `json:"hidden_act"`
	Tied         bool    `json:"tie_word_embeddings"`

	LayerTypes           []string `json:"layer_types"`
	SlidingWindow        int64    `json:"sliding_window"`
	SlidingWindowPattern int      `json:"sliding_window_pattern"`
	UseSlidingWindow     bool     `json:"use_sliding_window"`
	QueryScalar          float64  `json:"query_pre_attn_scalar"`
	FinalSoftcap         float64  `json:"final_logit_softcapping"`
	AttentionSoftcap     float64  `json:"attn_logit_softcapping"`

	Experts            int64 `json:"num_experts"`
	ExpertsUsed        int64 `json:"num_experts_per_tok"`
	ExpertIntermediate int64 `json:"moe_intermediate_size"`
	SharedIntermediate int64 `json:"shared_expert_intermediate_size"`
	NormalizeExperts   bool  `json:"norm_topk_prob"`

	AttentionInterval int   `json:"full_attention_interval"`
	ConvKernel        int64 `json:"linear_conv_kernel_dim"`
	KeyHeads          int64 `json:"linear_num_key_heads"`
	ValueHeads        int64 `json:"linear_num_value_heads"`
	KeySize           int64 `json:"linear_key_head_dim"`
	ValueSize         int64 `json:"linear_value_head_dim"`

	// DeclaredHeads is the number of MTP blocks that the config claims. The
	// tensors have the last word.
	DeclaredHeads int `json:"mtp_num_hidden_layers"`

	Rope         Rope          `json:"-"`
	Vision       *VisionConfig `json:"vision_config"`
	Quantization *Quantization `json:"quantization_config"`

	architecture *architecture
}

// Architecture is the model's name in GGUF, such as "qwen35".
func (c *Config) Architecture() string { return c.architecture.name }

// ReadConfig reads and checks a checkpoint's config.json.
func ReadConfig(folder tensor.Folder) (*Config, error) {
	file, err := folder.Open(ConfigName)
	if err != nil {
		return nil, ExplainFolder(folder, err)
	}
	var raw json.RawMessage
	if err := safetensors.ReadJSON(file, &raw); err != nil {
		return nil, err
	}
	config, err := ParseConfig(raw)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file.Name(), err)
	}
	return config, nil
}

// ParseConfig is ReadConfig for the file's contents.
func ParseConfig(data []byte) (*Config, error) {
	var top struct {
		Classes   []string        `json:"architectures"`
		ModelType string          `json:"model_type"`
		Text      json.RawMessage `json:"text_config"`
	}
	if err := safetensors.DecodeJSON(data, &top); err != nil {
		return nil, err
	}
	arch, err := findArchitecture(top.Classes, top.ModelType)
	if err != nil {
		return nil, err
	}
	config := arch.newConfig()
	if err := config.overlay(data); err != nil {
		return nil, err
	}
	if top.Text != nil {
		tiedAtTop := config.Tied
		if err := config.overlay(top.Text); err != nil {
			return nil, fmt.Errorf("text_config: %w", err)
		}
		config.Tied = config.Tied || tiedAtTop
	}
	config.KVHeads = cmp.Or(config.KVHeads, config.Heads)
	config.HeadSize = cmp.Or(config.HeadSize, config.Hidden/max(config.Heads, 1))
	return config, config.check()
}

// overlay applies one level of config.json, with the other names that its fields go by.
func (c *Config) overlay(data []byte) error {
	fields := struct {
		*Config
		LocalExperts *int64  `json:"num_local_experts"`
		Activation   *string `json:"hidden_activation"`
	}{c, &c.Experts, &c.Activation}
	if err := safetensors.DecodeJSON(data, &fields); err != nil {
		return err
	}
	return c.Rope.overlay(data)
}

func (c *Config) check() error {
	if err := c.Quantization.check(); err != nil {
		return err
	}
	if c.Layers < 1 || c.Layers > maxLayers {
		return fmt.Errorf("num_hidden_layers is %d; it must be from 1 to %d", c.Layers, maxLayers)
	}
	if c.LayerTypes != nil && len(c.LayerTypes) != c.Layers {
		return fmt.Errorf("layer_types has %d entries for %d layers", len(c.LayerTypes), c.Layers)
	}
	if want := cmp.Or(c.architecture.defaults.Activation, "silu"); cmp.Or(c.Activation, want) != want {
		return fmt.Errorf("the activation is %q, but GGUF's %s always uses %q", c.Activation, c.Architecture(), want)
	}
	err := checkSizes(size{"vocab_size", c.Vocabulary}, size{"hidden_size", c.Hidden}, size{"num_attention_heads", c.Heads},
		size{"num_key_value_heads", c.KVHeads}, size{"head_dim", c.HeadSize})
	if c.Context < 1 || c.Context >= 1<<32 {
		err = fmt.Errorf("max_position_embeddings is %d, which GGUF cannot hold", c.Context)
	}
	if c.NormEpsilon < 0 {
		err = fmt.Errorf("rms_norm_eps is %g; it cannot be below 0", c.NormEpsilon)
	}
	return cmp.Or(err, c.Rope.check(), c.architecture.check(c))
}

type size struct {
	field string
	value int64
}

func checkSizes(sizes ...size) error {
	for _, s := range sizes {
		if s.value < 1 || s.value > maxSize {
			return fmt.Errorf("%s is missing or out of range (%d); it must be from 1 to %d", s.field, s.value, maxSize)
		}
	}
	return nil
}

// ExplainFolder says what a folder holds in place of a checkpoint's config or
// weights, and otherwise returns cause.
func ExplainFolder(folder tensor.Folder, cause error) error {
	names, _ := folder.List()
	holds := func(suffix string) bool {
		return slices.ContainsFunc(names, func(name string) bool { return strings.HasSuffix(name, suffix) })
	}
	switch {
	case holds("adapter_config.json"):
		return fmt.Errorf("%s holds only a LoRA adapter; merge it into its base model (peft's merge_and_unload) and use the result", folder.Name())
	case holds(".safetensors"):
	case holds(".gguf"):
		return fmt.Errorf("%s holds GGUF files, not a checkpoint; name one of the files", folder.Name())
	case holds(".bin") || holds(".pth") || holds(".pt"):
		return fmt.Errorf("%s holds pickled PyTorch weights, which ingot does not read; save them as safetensors", folder.Name())
	}
	return fmt.Errorf("%s is not a whole checkpoint, which has %s, safetensors files and a tokenizer: %w", folder.Name(), ConfigName, cause)
}
