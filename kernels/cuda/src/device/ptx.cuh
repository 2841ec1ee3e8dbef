// The instructions that have no spelling in CUDA C without the toolkit's headers. They need sm_80.
// A `u32` of data is a pair of bf16, the first in the low half.
#pragma once

#define INLINE __device__ __forceinline__
#define UNROLL _Pragma("unroll")

using u8 = unsigned char;
using u32 = unsigned int;
using u64 = unsigned long long;

template <int N> struct alignas(4 * N) Words {
    u32 word[N];
    INLINE u32& operator[](int i) { return word[i]; }
    INLINE u32 operator[](int i) const { return word[i]; }
};

// The unit of copying: sixteen bytes, or eight channels of a pixel.
using Chunk = Words<4>;

extern __shared__ Chunk shared_memory[];

INLINE u32 shared_address(const void* pointer) { return u32(__cvta_generic_to_shared(pointer)); }

// Unlike __syncthreads, this may be reached by different warps in different branches.
INLINE void barrier() { asm volatile("barrier.sync 0;" ::: "memory"); }

// From sm_90 on, a kernel that is launched to overlap may start once the one before admits it. It must then wait before
// it reads what that one writes, or writes anything itself.
INLINE void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

INLINE void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Starts copying the first `bytes` of a chunk, and zeroes the rest.
INLINE void copy_async(Chunk* to, const Chunk* from, int bytes) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from), "r"(bytes)
                 : "memory");
}

INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int PENDING> INLINE void await_copies() { asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory"); }

// Loads four 8x8 matrices, of which each lane names one row.
template <bool TRANSPOSE> INLINE Words<4> load_matrices(const Chunk* row) {
    Words<4> m;
    if constexpr (TRANSPOSE) {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                     : "r"(shared_address(row))
                     : "memory");
    } else {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                     : "r"(shared_address(row))
                     : "memory");
    }
    return m;
}

// sum (16x8) += a (16x16) * b (16x8).
INLINE void mma(float (&sum)[4], Words<4> a, u32 b0, u32 b1) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
                 "{%0, %1, %2, %3};"
                 : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// sum (16x8) += a (16x8) * b (8x8).
INLINE void mma_shallow(float (&sum)[4], u32 a0, u32 a1, u32 b) {
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, "
                 "{%0, %1, %2, %3};"
                 : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
                 : "r"(a0), "r"(a1), "r"(b));
}

INLINE u32 pair(float first, float second) {
    u32 result;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(result) : "f"(second), "f"(first));
    return result;
}

INLINE u32 pair_max(u32 a, u32 b) {
    u32 result;
    asm("max.NaN.bf16x2 %0, %1, %2;" : "=r"(result) : "r"(a), "r"(b));
    return result;
}

INLINE u32 pair_fma(u32 a, u32 b, u32 c) {
    u32 result;
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
    return result;
}

// These give a mask for each half. sm_80 compares only f16, whose bits order as bf16's do below 2^121.
INLINE u32 pair_greater(u32 a, u32 b) {
    u32 mask;
    asm("set.gt.u32.f16x2 %0, %1, %2;" : "=r"(mask) : "r"(a), "r"(b));
    return mask;
}

INLINE u32 pair_equal(u32 a, u32 b) {
    u32 mask;
    asm("set.eq.u32.f16x2 %0, %1, %2;" : "=r"(mask) : "r"(a), "r"(b));
    return mask;
}
