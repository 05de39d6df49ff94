package engine

import (
	"fmt"
	"math"
	"sort"

	"github.com/dustin/go-humanize"

	"github.com/ingot-build/ingot/engine/backend"
	"github.com/ingot-build/ingot/engine/cuda"
	"github.com/ingot-build/ingot/internal/round"
	"github.com/ingot-build/ingot/tensor"
)

// limits are what suits a kind of device.
type limits struct {
	// sequences is where larger batches stop paying.
	sequences int
	// tile is the number of rows that products take at a time.
	tile int
	// promptRows is how many prompt tokens one step takes.
	promptRows int
	// reserve is left to the driver and to the back end's own buffers.
	reserve int64
}

func limitsOf(device backend.Backend) limits {
	if IsGPU(device) {
		return limits{sequences: 1024, tile: 128, promptRows: 2048, reserve: 1 << 30}
	}
	return limits{sequences: 64, tile: 1, promptRows: 512, reserve: 32 << 20}
}

// weightBytes allows for repacked weights being larger than stored ones.
func weightBytes(device backend.Backend, t tensor.Tensor) int64 {
	if IsGPU(device) && t.Type.IsQuantized() {
		return cuda.WeightBytes(t)
	}
	return t.Bytes() + t.Bytes()/16
}

func trunkBytes(device backend.Backend, model *tensor.Model, g *Geometry) (bytes int64) {
	tied := OutputName(model) != "output"
	for _, t := range model.Tensors {
		if block, _ := tensor.BlockOf(t.Name); block < g.Blocks && (tied || t.Name != embeddingName) {
			bytes += weightBytes(device, t)
		}
	}
	return bytes
}

func tooLarge(what string, need, have int64, device backend.Backend) error {
	return fmt.Errorf("%s needs %s on %s, which has %s for it: raise --memory, free some, or use a smaller quantization or another device",
		what, humanize.IBytes(uint64(need)), device.Name(), humanize.IBytes(uint64(max(have, 0))))
}

// CheckMemory refuses work whose weights do not fit the device, or budget unless that is 0.
func CheckMemory(device backend.Backend, work string, weights, budget int64) error {
	_, err := spareMemory(device, work, weights, budget)
	return err
}

// spareMemory is what budget leaves after weights, or an error if they do not fit.
func spareMemory(device backend.Backend, work string, weights, budget int64) (int64, error) {
	if budget <= 0 {
		budget = math.MaxInt64
	}
	need := weights + limitsOf(device).reserve
	if have := min(budget, device.FreeBytes()); need > have {
		return 0, tooLarge(work, need, have, device)
	}
	return budget - need, nil
}

// A capacity is how much of a job a device works on at once.
type capacity struct {
	sequences, pages, promptRows int
}

// rows is the most rows of one step.
func (c capacity) rows(job *Job) int { return c.promptRows + c.sequences*(job.K+1) }

func pagesFor(tokens int) int { return round.Blocks(tokens, backend.PageTokens) }

// bytes is the memory that c takes.
func (c capacity) bytes(g *Geometry, layers []*Layer, job *Job) int64 {
	slots := int64(c.sequences * (job.K + 1))
	bytes := int64(c.rows(job)) * (scratchBytes(g) + 2*4*int64(g.Width))
	bytes += (slots + int64(c.sequences*len(job.MassTemperatures))) * 4 * int64(aligned(g.Vocabulary))
	for _, layer := range layers {
		switch ops := layer.ops.(type) {
		case *attention:
			bytes += int64(c.pages) * ops.config.PageBytes()
		case *deltaNet:
			bytes += slots * ops.config.SlotBytes()
		}
	}
	return bytes
}

// planCapacity returns the largest batch that the job can fill and the memory holds.
func (r *replica) planCapacity(g *Geometry, layers []*Layer, job *Job, replicas int, spare int64) (capacity, error) {
	var allPages, mostPages, promptTokens int
	for _, request := range job.Requests {
		pages := pagesFor(request.positions(g))
		allPages, mostPages = allPages+pages, max(mostPages, pages)
		promptTokens += len(request.Prompt)
	}
	limit := limitsOf(r.device)
	if job.Sequences > 0 {
		limit.sequences = job.Sequences
	}
	if job.PromptRows > 0 {
		limit.promptRows = job.PromptRows
	}
	with := func(sequences int) capacity {
		// A quarter over the mean keeps a run of long requests from idling slots.
		pages := min(allPages, sequences*mostPages, mostPages+sequences*allPages/len(job.Requests)*5/4)
		return capacity{sequences, pages, min(limit.promptRows, promptTokens)}
	}
	have := min(spare, r.device.FreeBytes()-limit.reserve)
	most := min(limit.sequences, round.Blocks(len(job.Requests), replicas))
	fit := sort.Search(most, func(n int) bool { return with(n+1).bytes(g, layers, job) > have })
	if fit == 0 {
		return capacity{}, tooLarge("the longest request", with(1).bytes(g, layers, job), have, r.device)
	}
	if fit < most && fit > limit.tile {
		fit -= fit % limit.tile
	}
	return with(fit), nil
}

// CheckStreamMemory refuses sequences whose hidden states, with the largest matrix
// of a layer, do not fit the device or budget. A Stream's users may need more.
func CheckStreamMemory(device backend.Backend, model *tensor.Model, sequences [][]int32, budget int64) error {
	g, err := readSizes(model)
	if err != nil {
		return err
	}
	var tokens, largest int64
	for _, sequence := range sequences {
		tokens += int64(len(sequence))
	}
	for _, t := range model.Tensors {
		if block, _ := tensor.BlockOf(t.Name); block >= 0 {
			largest = max(largest, weightBytes(device, t))
		}
	}
	return CheckMemory(device, fmt.Sprintf("running %d tokens", tokens), 4*tokens*int64(g.Width)+largest, budget)
}
