// The sequences that a batch's rows belong to.
#pragma once

#include "common.cuh"

constexpr int pageTokens = 64;

// A backend.Span. Its lists are indices into the batch's table.
struct Span {
  int firstRow, rows, position, pages, load, stores, storeCount;
  int rowsBefore;  // in the table's order
};

// The table holds the spans, shortest first, the span of each row, then the spans' lists.
struct Batch {
  const int* table;
  int spans, rows;
  int firstLong;  // the first span that is too long for the kernel that takes short ones

  DEVICE Span span(int i) const { return ((const Span*)table)[i]; }
  DEVICE Span spanOfRow(int row) const { return span(spans == rows ? row : table[spans * (sizeof(Span) / 4) + row]); }
};
