// What training a head adds to the forward pass. Unless a kernel says otherwise,
// each block takes one row.
#include "common.cuh"

#define EACH_COL(col, first, end) _Pragma("unroll 4") for (int col = (first) + threadIdx.x; col < (end); col += blockDim.x)

// A block takes every gridDim.x-th row, and leaves its share of the norm's gradient
// in its row of shares.
KERNEL(256) normBackward(const View dy, const View shares, const View x, const View norm, float epsilon, const View residual) {
  begin();
  float* share = shares.row(blockIdx.x);
  EACH_COL(col, 0, x.cols) share[col] = 0;
  for (int row = blockIdx.x; row < x.rows; row += gridDim.x) {
    float *d = dy.row(row), *in = x.row(row), squares = 0, along = 0;
    EACH_COL(col, 0, x.cols) squares += in[col] * in[col], along += d[col] * norm.data[col] * in[col];
    float inverse = rsqrtf(blockReduce(squares, Sum(), 0.0f) / x.cols + epsilon);
    along = blockReduce(along, Sum(), 0.0f) * inverse * inverse / x.cols;
    EACH_COL(col, 0, x.cols) {
      share[col] += d[col] * in[col] * inverse;
      d[col] = (d[col] * norm.data[col] - in[col] * along) * inverse + (residual.data ? residual.row(row)[col] : 0);
    }
  }
}

// Each warp adds the sum of one column of x to dst.
KERNEL(256) addColumns(const View dst, const View x) {
  begin();
  int col = blockIdx.x * 8 + warpIndex();
  if (col >= x.cols) return;
  float sum = 0;
  for (int row = laneIndex(); row < x.rows; row += 32) sum += x.row(row)[col];
  sum = warpReduce(sum, Sum());
  if (laneIndex() == 0) dst.data[col] += sum;
}

KERNEL(256) gate(const View dst, const View gates, const View values) {
  begin();
  EACH_COL(col, 0, dst.cols) dst.row(blockIdx.x)[col] = sigmoid(gates.row(blockIdx.x)[col]) * values.row(blockIdx.x)[col];
}

KERNEL(256) gateBackward(const View gates, const View values, const View dy, int isSiLU) {
  begin();
  float *__restrict__ g = gates.row(blockIdx.x), *__restrict__ v = values.row(blockIdx.x), *__restrict__ d = dy.row(blockIdx.x);
  EACH_COL(col, 0, dy.cols) {
    float x = g[col], s = sigmoid(x), passed = d[col] * s, slope = passed * (1 - s);
    if (isSiLU) slope = slope * x + passed, passed *= x;
    g[col] = slope * v[col], v[col] = passed;
  }
}

// Each warp takes one row.
KERNEL(256) rotate(const View x, const View turns, float sign) {
  begin();
  int row = blockIdx.x * 8 + warpIndex(), pairs = turns.cols / 2;
  if (row >= x.rows) return;
  float *v = x.row(row), *turn = turns.row(row / (x.rows / turns.rows));
  for (int i = laneIndex(); i < pairs; i += 32) {
    float a = v[i], b = v[pairs + i], cosine = turn[i], sine = sign * turn[pairs + i];
    v[i] = a * cosine - b * sine, v[pairs + i] = a * sine + b * cosine;
  }
}

// The log of a sum of exponentials, taken in one pass.
struct LogSum {
  float top = -3e38f, sum = 0;

  DEVICE void add(float x) {
    float raised = fmaxf(top, x);
    sum = sum * __expf(top - raised) + __expf(x - raised), top = raised;
  }
  DEVICE float overBlock() const {
    float highest = blockReduce(top, Max(), -3e38f);
    return highest + logf(blockReduce(sum * __expf(top - highest), Sum(), 0.0f));
  }
};

KERNEL(256) maskedSoftmax(const View scores, const View windows) {
  begin();
  float *s = scores.row(blockIdx.x), *window = windows.row(blockIdx.x / (scores.rows / windows.rows));
  int first = window[0], end = window[1], own = window[2], stride = window[3];
  LogSum seen;
  EACH_COL(col, first, end) seen.add(s[col]);
  for (int col = own + threadIdx.x * stride; col < scores.cols; col += blockDim.x * stride) seen.add(s[col]);
  float logSum = seen.overBlock();
  EACH_COL(col, 0, scores.cols) {
    bool sees = col >= own ? (col - own) % stride == 0 : col >= first && col < end;
    s[col] = sees ? __expf(s[col] - logSum) : 0;
  }
}

DEVICE float blockDot(const float* a, const float* b, int n) {
  float sum = 0;
  EACH_COL(col, 0, n) sum = fmaf(a[col], b[col], sum);
  return blockReduce(sum, Sum(), 0.0f);
}

KERNEL(256) softmaxBackward(const View gradients, const View probabilities) {
  begin();
  float *d = gradients.row(blockIdx.x), *p = probabilities.row(blockIdx.x), mean = blockDot(d, p, gradients.cols);
  EACH_COL(col, 0, gradients.cols) d[col] = p[col] * (d[col] - mean);
}

// Replaces an output by its gradient, and returns that of its share.
DEVICE float unmix(float* output, const float* dy, int cols, float share) {
  float dShare = blockDot(dy, output, cols);
  EACH_COL(col, 0, cols) output[col] = dy[col] * share;
  return dShare;
}

KERNEL(256) mixBackward(const View logits, const View experts, const View shares, const View outputs, const View shared, const View sharedGate, const View dy) {
  begin();
  int row = blockIdx.x;
  float *dLogits = logits.row(row), *d = dy.row(row), mean = 0;
  EACH_COL(col, 0, logits.cols) dLogits[col] = 0;
  for (int choice = 0; choice < experts.cols; choice++) {
    float share = shares.row(row)[choice], weighted = share * unmix(outputs.row(row * experts.cols + choice), d, dy.cols, share);
    mean += weighted;
    if (threadIdx.x == 0) dLogits[(int)experts.row(row)[choice]] = weighted;
  }
  for (int choice = 0; choice < experts.cols && threadIdx.x == 0; choice++) dLogits[(int)experts.row(row)[choice]] -= shares.row(row)[choice] * mean;
  if (!shared.data) return;
  float share = sigmoid(*sharedGate.row(row)), dShare = unmix(shared.row(row), d, dy.cols, share);
  if (threadIdx.x == 0) *sharedGate.row(row) = dShare * share * (1 - share);
}

KERNEL(1024) crossEntropy(const View losses, const View logits, const View teacher, const View labels, float weight) {
  begin();
  int row = blockIdx.x, label = *labels.row(row);
  float *__restrict__ x = logits.row(row), *__restrict__ taught = teacher.data ? teacher.row(row) : nullptr;
  if (label < 0) {
    EACH_COL(col, 0, logits.cols) x[col] = 0;
    if (threadIdx.x == 0) *losses.row(row) = 0;
    return;
  }
  float labelled = x[label];
  LogSum own, target;
  EACH_COL(col, 0, logits.cols) {
    own.add(x[col]);
    if (taught) target.add(taught[col]);
  }
  float logSum = own.overBlock(), targetLogSum = target.overBlock();
  if (threadIdx.x == 0) *losses.row(row) = logSum - labelled;
  EACH_COL(col, 0, logits.cols) x[col] = weight * (__expf(x[col] - logSum) - (taught ? __expf(taught[col] - targetLogSum) : col == label));
}

KERNEL(256) squaredNorms(const View dst, const View x) {
  begin();
  float sum = blockDot(x.row(blockIdx.x), x.row(blockIdx.x), x.cols);
  if (threadIdx.x == 0) *dst.row(blockIdx.x) = sum;
}

KERNEL(256) adamW(const View values, const View gradients, const View means, const View variances,
                  float gradientScale, float beta1, float beta2, float keep, float rate, float epsilon) {
  begin();
  int row = blockIdx.x;
  float *__restrict__ w = values.row(row), *__restrict__ d = gradients.row(row), *__restrict__ m = means.row(row), *__restrict__ v = variances.row(row);
  EACH_COL(col, 0, values.cols) {
    float g = d[col] * gradientScale, mean = beta1 * m[col] + (1 - beta1) * g, variance = beta2 * v[col] + (1 - beta2) * g * g;
    w[col] = keep * w[col] - rate * mean / (sqrtf(variance) + epsilon);
    m[col] = mean, v[col] = variance, d[col] = 0;
  }
}
