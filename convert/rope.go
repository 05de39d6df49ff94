package convert

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"strings"

	"github.com/ingot-build/ingot/safetensors"
	"github.com/ingot-build/ingot/tensor"
)

// Rope holds the rotary embedding's settings, from wherever a config has them.
type Rope struct {
	Type     string  `json:"rope_type"`
	Theta    float64 `json:"rope_theta"`
	Partial  float64 `json:"partial_rotary_factor"`
	Sections []int32 `json:"mrope_section"`
	// LocalTheta is Theta for sliding-window layers.
	LocalTheta float64 `json:"rope_local_base_freq"`

	Factor          float64  `json:"factor"`
	OriginalContext uint32   `json:"original_max_position_embeddings"`
	LowFactor       float64  `json:"low_freq_factor"`
	HighFactor      float64  `json:"high_freq_factor"`
	AttentionFactor *float32 `json:"attention_factor"`
	BetaFast        *float32 `json:"beta_fast"`
	BetaSlow        *float32 `json:"beta_slow"`
	Truncate        *bool    `json:"truncate"`
}

// overlay reads the settings that lie loose in a config, in rope_scaling, in
// rope_parameters, and in the latter's sections for each kind of layer.
func (r *Rope) overlay(config []byte) error {
	type sliding struct {
		Theta *float64 `json:"rope_theta"`
	}
	type section struct {
		*Rope
		OldType *string `json:"type"`
		Full    *Rope   `json:"full_attention"`
		Sliding sliding `json:"sliding_attention"`
	}
	nested := section{r, &r.Type, r, sliding{&r.LocalTheta}}
	err := safetensors.DecodeJSON(config, &struct {
		*Rope
		Scaling    section `json:"rope_scaling"`
		Parameters section `json:"rope_parameters"`
	}{r, nested, nested})
	r.Type = strings.ToLower(r.Type)
	return err
}

func (r *Rope) check() error {
	switch r.Type {
	case "", "default", "mrope":
	case "linear", "yarn", "llama3":
		if r.Factor <= 0 {
			return fmt.Errorf("RoPE type %q needs a factor above 0", r.Type)
		}
	default:
		return fmt.Errorf("RoPE type %q is not supported, only default, linear, yarn and llama3", r.Type)
	}
	if r.Theta <= 0 || r.Partial < 0 || r.Partial > 1 {
		return fmt.Errorf("rope_theta %g or partial_rotary_factor %g is out of range", r.Theta, r.Partial)
	}
	return nil
}

func describeRope(c *Config, set setter) {
	r := c.Rope
	if r.Type == "linear" || r.Type == "yarn" {
		set("rope.scaling.type", r.Type)
		set("rope.scaling.factor", r.Factor)
	}
	if r.Type == "yarn" {
		set("rope.scaling.original_context_length", cmp.Or(r.OriginalContext, uint32(c.Context)))
		setPresent(set, "rope.scaling.yarn_truncate", r.Truncate)
		setPresent(set, "rope.scaling.yarn_attn_factor", r.AttentionFactor)
		setPresent(set, "rope.scaling.yarn_beta_fast", r.BetaFast)
		setPresent(set, "rope.scaling.yarn_beta_slow", r.BetaSlow)
	}
	set("rope.freq_base", r.Theta)
}

func setPresent[T any](set setter, key string, value *T) {
	if value != nil {
		set(key, *value)
	}
}

// llama3Divisors returns the tensor by which Llama 3 slows each rotation: short
// waves not at all, long ones by the whole factor, and the rest by a blend.
func llama3Divisors(c *Config) tensor.Tensor {
	r := c.Rope
	context := float64(cmp.Or(r.OriginalContext, 8192))
	low, high := cmp.Or(r.LowFactor, 1), cmp.Or(r.HighFactor, 4)
	var data []byte
	for i := int64(0); i < c.HeadSize; i += 2 {
		turns := context / (2 * math.Pi * exp(log(r.Theta)*float64(i)/float64(c.HeadSize)))
		divisor := r.Factor
		if turns >= high {
			divisor = 1
		} else if turns > low {
			blend := (turns - low) / (high - low)
			divisor = 1 / ((1-blend)/r.Factor + blend)
		}
		data = binary.LittleEndian.AppendUint32(data, math.Float32bits(float32(divisor)))
	}
	t := tensor.InMemory("rope_freqs.weight", tensor.F32, []int64{int64(len(data) / 4)}, data)
	return t.Derive("computed from "+ConfigName, t.Rows)
}
