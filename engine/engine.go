// Package engine runs models: batched generation with MTP speculation, and
// streaming one layer at a time. On one kind of device, a sequence's logits do
// not depend on what shares its batch, on how its prompt was chunked, or on
// speculation.
package engine

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/tensor"
)

// Options say where a model runs.
type Options struct {
	// Device is "auto" or "" (every GPU, else the CPU), "cpu", "cuda" (every GPU),
	// or a list such as "cuda:0,2". Each device holds a copy of the model.
	Device string
	// Memory is the most bytes to use on each device; 0 means all that is free.
	Memory int64
	// Progress, if set, hears how many of the layers have been loaded.
	Progress func(done, total int)
}

// An Engine is a model loaded for generation. It runs one Generate at a time.
type Engine struct {
	Geometry
	model    *tensor.Model
	replicas []*replica
}

// A replica is the trunk on one device.
type replica struct {
	device    backend.Backend
	embedding *Embedding
	layers    []*Layer
	output    *Output
	// spare is what the memory budget leaves after the weights.
	spare int64
}

// Load puts model's trunk on the devices. The model's files must stay open for
// as long as the engine is.
func Load(ctx context.Context, model *tensor.Model, options Options) (*Engine, error) {
	devices, err := openDevices(options.Device, math.MaxInt)
	if err != nil {
		return nil, err
	}
	return LoadOn(ctx, devices, model, options)
}

// LoadOn is Load for devices that are open already. The engine closes them.
func LoadOn(ctx context.Context, devices []backend.Backend, model *tensor.Model, options Options) (*Engine, error) {
	geometry, err := ReadGeometry(model)
	if err != nil {
		return nil, errors.Join(err, closeDevices(devices))
	}
	e := &Engine{Geometry: geometry, model: model}
	group, ctx := errgroup.WithContext(ctx)
	for i, device := range devices {
		r, options := &replica{device: device}, options
		if i > 0 {
			options.Progress = nil
		}
		e.replicas = append(e.replicas, r)
		group.Go(func() error { return r.load(ctx, &e.Geometry, model, options) })
	}
	if err := group.Wait(); err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return e, nil
}

func (r *replica) load(ctx context.Context, g *Geometry, model *tensor.Model, options Options) (err error) {
	if r.spare, err = spareMemory(r.device, "the model", trunkBytes(r.device, model, g), options.Memory); err != nil {
		return err
	}
	if r.embedding, err = NewEmbedding(model, g); err != nil {
		return err
	}
	ids := BlockLayers(0, g.Blocks)
	for i, id := range ids {
		if err := ctx.Err(); err != nil {
			return err
		}
		layer, err := loadLayer(r.device, g, model, id)
		if err != nil {
			return err
		}
		r.layers = append(r.layers, layer)
		if options.Progress != nil {
			options.Progress(i+1, len(ids))
		}
	}
	r.output, err = loadOutput(r.device, g, model)
	return err
}

// Device names the kind of device on which the engine's results repeat exactly.
func (e *Engine) Device() string {
	var names []string
	for _, r := range e.replicas {
		names = append(names, r.device.Name())
	}
	slices.Sort(names)
	return strings.Join(slices.Compact(names), " and ")
}

// Backend is the engine's first device, for work between calls of Generate.
func (e *Engine) Backend() backend.Backend { return e.replicas[0].device }

// Close frees the devices.
func (e *Engine) Close() (err error) {
	for _, r := range e.replicas {
		err = errors.Join(err, r.device.Close())
	}
	return err
}
