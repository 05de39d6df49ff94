package convert

import "fmt"

// Quantization is a config's quantization_config.
type Quantization struct {
	Method string `json:"quant_method"`
}

func (q *Quantization) check() error {
	if q == nil {
		return nil
	}
	return fmt.Errorf("weights quantized with %s are not supported", q.Method)
}
