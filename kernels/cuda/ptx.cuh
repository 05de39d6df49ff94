// Every instruction that C++ cannot spell, with a twin for GPUs other than Hopper.
#pragma once

#include <cuda_fp16.h>
#include <stdint.h>

#define HOPPER (__CUDA_ARCH__ == 900)
#define DEVICE __device__ __forceinline__
#define KERNEL(...) extern "C" __global__ void __launch_bounds__(__VA_ARGS__)
#define SHARED __shared__ __align__(16)
#define UNROLL _Pragma("unroll")

DEVICE uint32_t sharedAddress(const void* p) { return (uint32_t)__cvta_generic_to_shared(p); }

// Returns a value that a whole warp shares. The compiler then keeps it in a register,
// where it would otherwise work it out again inside loops.
DEVICE int settled(int value) { return __shfl_sync(~0u, value, 0); }

DEVICE char* dynamicShared() {
  extern __shared__ __align__(1024) char memory[];
  return (char*)__cvta_shared_to_generic((uint32_t)settled(sharedAddress(memory)));
}

// A kernel that calls awaitPrevious may start while earlier ones still run. Until
// the call it may only prefetch, and read what no kernel in flight writes.
DEVICE void awaitPrevious() {
#if HOPPER
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

DEVICE void releaseNext() {
#if HOPPER
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Brings a multiple of 16 bytes into the L2 cache.
DEVICE void prefetch(const void* p, int bytes) {
#if HOPPER
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(p), "r"(bytes));
#else
#pragma unroll 1
  for (int at = 0; at < bytes; at += 128) asm volatile("prefetch.global.L2 [%0];" ::"l"((const char*)p + at));
#endif
}

// Stores, or adds without waiting for the old value.
template <bool Add>
DEVICE void store(float* p, float value) {
  if (Add) asm volatile("red.global.add.f32 [%0], %1;" ::"l"(p), "f"(value));
  else asm volatile("st.global.f32 [%0], %1;" ::"l"(p), "f"(value));
}

template <bool Add>
DEVICE void storePair(float* p, float a, float b) {
  if (!Add) asm volatile("st.global.v2.f32 [%0], {%1, %2};" ::"l"(p), "f"(a), "f"(b));
#if HOPPER
  else asm volatile("red.global.add.v2.f32 [%0], {%1, %2};" ::"l"(p), "f"(a), "f"(b));
#else
  else store<true>(p, a), store<true>(p + 1, b);
#endif
}

DEVICE float fastExp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

DEVICE float fastInverse(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

DEVICE uint32_t packHalves(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

DEVICE uint32_t packBrains(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

DEVICE float halfValue(uint16_t bits) { return __half2float(__ushort_as_half(bits)); }

DEVICE uint32_t mulHalves(uint32_t a, uint32_t b) {
  asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

DEVICE uint32_t fmaHalves(uint32_t a, uint32_t b, uint32_t c) {
  asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}

// Repeats the low or the high half of a pair.
DEVICE uint32_t spreadHalf(uint32_t pair, int high) {
  if (high)
    asm("{.reg .f16 l, h; mov.b32 {l, h}, %0; mov.b32 %0, {h, h};}" : "+r"(pair));
  else
    asm("{.reg .f16 l, h; mov.b32 {l, h}, %0; mov.b32 %0, {l, l};}" : "+r"(pair));
  return pair;
}

// Each nibble of the selector's low half picks a byte of b:a. With its top bit set,
// it repeats that byte's sign.
DEVICE uint32_t permute(uint32_t a, uint32_t b, uint32_t selector) {
  asm("prmt.b32 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(selector));
  return a;
}

#define MMA(type)                                                                                          \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}," \
      "{%0,%1,%2,%3};"                                                                                     \
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                                                     \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

// c[16×8] += a[16×16]·b[16×8] across a warp, in F16 or BF16.
template <bool Brain = false>
DEVICE void mma(float* c, const uint32_t* a, uint32_t b0, uint32_t b1) {
  if (Brain) MMA("bf16");
  else MMA("f16");
}

#define LDMATRIX(layout)                                                            \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" layout ".shared.b16 {%0,%1,%2,%3}, [%4];" \
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])                     \
               : "r"(sharedAddress(row))                                            \
               : "memory")

// Loads four 8×8 matrices; each lane names one row.
template <bool Transpose = false>
DEVICE void loadMatrices(uint32_t* r, const void* row) {
  if (Transpose) LDMATRIX(".trans");
  else LDMATRIX("");
}

// Starts copying 16 bytes to shared memory, or zeros if they are not wanted.
DEVICE void copyAsync(void* dst, const void* src, bool wanted = true) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(sharedAddress(dst)), "l"(src), "r"(wanted ? 16 : 0) : "memory");
}

DEVICE void endCopyGroup() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int Pending> DEVICE void awaitCopyGroups() { asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory"); }
DEVICE void awaitCopies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// A Barrier flips its phase whenever the set number of arrivals is in.
struct Barrier {
  uint64_t state;

  DEVICE void init(int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(sharedAddress(this)), "r"(arrivals) : "memory");
#if HOPPER
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
  }

  DEVICE void arrive() {
    asm volatile("{.reg .b64 s; mbarrier.arrive.shared.b64 s, [%0];}" ::"r"(sharedAddress(this)) : "memory");
  }

  DEVICE void await(int phase) {
    asm volatile("{.reg .pred p; again: mbarrier."
#if HOPPER
                 "try_wait"
#else
                 "test_wait"
#endif
                 ".parity.shared.b64 p, [%0], %1; @!p bra again;}" ::"r"(sharedAddress(this)), "r"(phase) : "memory");
  }

#if HOPPER
  // Arrives, and holds the phase until copies of that many bytes are in too.
  DEVICE void expect(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(sharedAddress(this)), "r"(bytes) : "memory");
  }

  DEVICE void copy(void* dst, const void* src, int bytes) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(sharedAddress(dst)),
                 "l"(src), "r"(bytes), "r"(sharedAddress(this)) : "memory");
  }
#else
  DEVICE void arriveAfterCopies() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(sharedAddress(this)) : "memory");
  }
#endif
};

#if HOPPER
#define ON_HOPPER(...) asm volatile(__VA_ARGS__)
#else
#define ON_HOPPER(...)
#endif

template <int Count> DEVICE void shrinkRegisters() { ON_HOPPER("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count)); }
template <int Count> DEVICE void growRegisters() { ON_HOPPER("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count)); }

// Hopper's products run in the background, in groups, across four warps.
DEVICE void groupBegin() { ON_HOPPER("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void groupCommit() { ON_HOPPER("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int Pending> DEVICE void groupAwait() { ON_HOPPER("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory"); }

// Keeps the compiler from moving a register's uses across the calls above.
DEVICE void pin(float& value) { ON_HOPPER("" : "+f"(value)::"memory"); }
DEVICE void pin(uint32_t& value) { ON_HOPPER("" : "+r"(value)::"memory"); }

// Describes 16 of the summed columns, from 16·slice on, of blocks of 64 swizzled rows
// of 128 bytes in shared memory. With Transposed, those are rows.
template <bool Transposed>
DEVICE uint64_t describe(const void* blocks, int slice) {
  constexpr uint64_t layout = 1ull << 62 | 64ull << 32 | (Transposed ? 512 : 1) << 16;
  return layout | ((sharedAddress(blocks) >> 4 & 0x3fff) + (Transposed ? 128 : 2) * slice);
}

#define SUMS4(i) "+f"(c[i]), "+f"(c[i + 1]), "+f"(c[i + 2]), "+f"(c[i + 3])
#define SUMS16(i) SUMS4(i), SUMS4(i + 4), SUMS4(i + 8), SUMS4(i + 12)
#define SUMS32(i) SUMS16(i), SUMS16(i + 16)
#define SUMS64(i) SUMS32(i), SUMS32(i + 32)
#define TEN(n) ",%" #n "0,%" #n "1,%" #n "2,%" #n "3,%" #n "4,%" #n "5,%" #n "6,%" #n "7,%" #n "8,%" #n "9"
#define NAMES10 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9"
#define NAMES16 NAMES10 ",%10,%11,%12,%13,%14,%15"
#define NAMES30 NAMES10 TEN(1) TEN(2)
#define NAMES60 NAMES30 TEN(3) TEN(4) TEN(5)
#define NAMES64 NAMES60 ",%60,%61,%62,%63"
#define NAMES128 NAMES60 TEN(6) TEN(7) TEN(8) TEN(9) TEN(10) TEN(11) ",%120,%121,%122,%123,%124,%125,%126,%127"
#define WGMMA(shape, sums, operands, flag, transposes) \
  "{.reg .pred p; setp.ne.b32 p, " flag ", 0;"         \
  "wgmma.mma_async.sync.aligned.m64n" shape " {" sums "}, " operands ", p, 1, 1, " transposes ";}"

// Starts c[64×N] += a[64×16]·bᵀ in F16, with a in registers.
template <int N>
DEVICE void groupMma(float* c, const uint32_t* a, const void* b, int slice, bool accumulate) {
#define OPERANDS "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(describe<false>(b, slice)), "r"((int)accumulate)
  if constexpr (N == 32) ON_HOPPER(WGMMA("32k16.f32.f16.f16", NAMES16, "{%16,%17,%18,%19}, %20", "%21", "0") : SUMS16(0) : OPERANDS);
  else ON_HOPPER(WGMMA("128k16.f32.f16.f16", NAMES64, "{%64,%65,%66,%67}, %68", "%69", "0") : SUMS64(0) : OPERANDS);
#undef OPERANDS
}

// The same in BF16, with both in shared memory.
template <int N, bool TransposedA, bool TransposedB>
DEVICE void groupMmaShared(float* c, const void* a, const void* b, int slice) {
#define OPERANDS \
  "l"(describe<TransposedA>(a, slice)), "l"(describe<TransposedB>(b, slice)), "r"(1), "n"((int)TransposedA), "n"((int)TransposedB)
  if constexpr (N == 64) ON_HOPPER(WGMMA("64k16.f32.bf16.bf16", NAMES30 ",%30,%31", "%32, %33", "%34", "%35, %36") : SUMS32(0) : OPERANDS);
  else if constexpr (N == 128) ON_HOPPER(WGMMA("128k16.f32.bf16.bf16", NAMES64, "%64, %65", "%66", "%67, %68") : SUMS64(0) : OPERANDS);
  else ON_HOPPER(WGMMA("256k16.f32.bf16.bf16", NAMES128, "%128, %129", "%130", "%131, %132") : SUMS64(0), SUMS64(64) : OPERANDS);
#undef OPERANDS
}
