// Finishes a product whose slices the wide kernel took apart.
#include "product.cuh"

// Block (x, y) takes token x and band y.
KERNEL(bandRows) add(const Product p, const View sums) {
  int row = blockIdx.y * bandRows + threadIdx.x, bandsRows = p.bands * bandRows;
  RowInfo info = p.rows[row];
  begin();
  float total = 0;
  UNROLL for (int slice = 0; slice < 8; slice++) total += slice < p.apart ? sums.row(blockIdx.x)[slice * bandsRows + row] : 0;
  if (p.add) emit<true>(p.dst.row(blockIdx.x), info, total, p.inputScales[blockIdx.x]);
  else emit<false>(p.dst.row(blockIdx.x), info, total, p.inputScales[blockIdx.x]);
}
