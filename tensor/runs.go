package tensor

import "iter"

// Runs cuts n rows from row first on at each multiple of period, such as an
// expert's rows, and yields each run's first row and length.
func Runs(first, n, period int64) iter.Seq2[int64, int64] {
	return func(yield func(first, n int64) bool) {
		for row, end := first, first+n; row < end; {
			count := min(end-row, period-row%period)
			if !yield(row, count) {
				return
			}
			row += count
		}
	}
}
