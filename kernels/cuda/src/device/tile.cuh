// Bands of image rows in shared memory, and the pipeline that streams them through a block.
// Constants: THREADS, STAGES and BLOCKS, which `Layout` in kernel.rs explains.
#pragma once
#include "ptx.cuh"

// Declares a kernel, and tells the host how much shared memory it needs.
#define KERNEL(name, Shared)                                                                                           \
    extern "C" {                                                                                                       \
    __device__ u32 shared_bytes = sizeof(Shared);                                                                      \
    }                                                                                                                  \
    extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS) name(const Arguments arguments)

constexpr u32 ONES = 0x3f803f80;
// Below every activation, and still in the range of pair_greater.
constexpr u32 LOWEST = 0xfbfffbff;
// Raw pixels enter products as whole numbers, so their weights take this factor.
constexpr float RAW_SCALE = 1.f / 255;

INLINE u32 lane() { return threadIdx.x % 32; }
INLINE u32 warp() { return threadIdx.x / 32; }
// In an mma fragment, a lane holds row quad() and the columns 2 * quad_lane() and the next.
INLINE u32 quad() { return lane() / 4; }
INLINE u32 quad_lane() { return lane() % 4; }

INLINE float first_of(u32 values) { return __uint_as_float(values << 16); }
INLINE float second_of(u32 values) { return __uint_as_float(values & 0xffff0000); }

// Several times as fast as the conversion instruction.
INLINE float byte_to_float(u32 byte) { return __uint_as_float(0x4b000000 | byte) - 8388608.f; }

// The channel that column `column` of product `n` (0 or 1) computes. This order leaves a lane with four adjacent ones.
INLINE u32 output_channel(u32 n, u32 column) { return column / 2 * 4 + n * 2 + column % 2; }

// Calls body(i) for each i below COUNT, spread over the block.
template <int COUNT, class Body> INLINE void block_for(Body body) {
#pragma unroll 1
    for (u32 i = threadIdx.x; i < COUNT; i += THREADS) body(i);
}

// What a fragment gives to a product: its rows, as the left operand, or its columns, as two right operands of two
// words each. The product sums over the fragment's other axis.
enum Operand { PIXEL_ROWS, PIXEL_COLUMNS, CHANNEL_ROWS, CHANNEL_COLUMNS };

// A distance in pixels that is known when compiling. Kept apart from positions, it costs no register or instruction.
struct Shift {
    int down, right;
};

// Rows of an image with a margin of one pixel left and right. Each chunk of a pixel lies in a plane of its own, so
// that eight neighbors never share a bank, whatever the shift. The planes are staggered over the banks too.
template <int CHUNKS, int COLUMNS, int LINES> struct Tile {
    static constexpr int PITCH = COLUMNS + 2;
    static constexpr int PLANE = (LINES * PITCH + 7) / 8 * 8 + 4;
    static constexpr int GROUP = 2 * PLANE + 2;

    Chunk chunks[CHUNKS == 1 ? PLANE : CHUNKS / 2 * GROUP];

    INLINE Chunk& at(u32 chunk, int row, int column) {
        return chunks[int(chunk / 2 * GROUP + chunk % 2 * PLANE) + row * PITCH + column + 1];
    }

    // The `index`th eight bytes of a pixel.
    INLINE Words<2>& half_chunk(u32 index, int row, int column, Shift shift) {
        Words<2>* unshifted = reinterpret_cast<Words<2>*>(&at(index / 2, row, column)) + index % 2;
        return unshifted[2 * (shift.down * PITCH + shift.right)];
    }

    // Sixteen channels of eight pixels in a row, and of eight more: those below by DOWN rows, or else the next ones.
    template <Operand OPERAND, int DOWN> INLINE Words<4> fragment(int group, int row, int column, Shift shift) {
        constexpr int PIXELS = DOWN ? DOWN * PITCH : 8;
        constexpr bool PIXELS_FIRST = OPERAND == PIXEL_ROWS || OPERAND == CHANNEL_COLUMNS;
        constexpr int INNER = PIXELS_FIRST ? PIXELS : PLANE, OUTER = PIXELS_FIRST ? PLANE : PIXELS;
        const int within = lane() % 8 + lane() / 8 % 2 * INNER + lane() / 16 * OUTER;
        constexpr bool TRANSPOSE = OPERAND == CHANNEL_ROWS || OPERAND == CHANNEL_COLUMNS;
        const Chunk* unshifted = &at(0, row, column) + group * GROUP + within;
        return load_matrices<TRANSPOSE>(unshifted + (shift.down * PITCH + shift.right));
    }

    INLINE void fill_margins(u32 value) {
        block_for<CHUNKS * LINES * 2>([&](u32 i) {
            at(i / 2 / LINES, i / 2 % LINES, i % 2 ? COLUMNS : -1) = {value, value, value, value};
        });
    }

    // Starts copying from row `top` of an image on. Rows outside the image become zero.
    template <int IMAGE_HEIGHT> INLINE void fetch(const Chunk* images, u64 image, int top) {
        constexpr int ROW = CHUNKS * COLUMNS, ACROSS = ROW < THREADS ? ROW : THREADS, DOWN = THREADS / ACROSS;
        const int first_row = threadIdx.x / ACROSS;
        UNROLL for (int left = 0; left < ROW; left += ACROSS) {
            const u32 i = left + threadIdx.x % ACROSS;
            if (i >= ROW || first_row >= DOWN) return;
            const Chunk* from = images + image * (IMAGE_HEIGHT * ROW) + ((top + first_row) * ROW + int(i));
            Chunk* to = &at(i % CHUNKS, first_row, i / CHUNKS);
            UNROLL for (int row = 0; row < LINES; row += DOWN) {
                if (row + DOWN > LINES && first_row + row >= LINES) break;
                const bool inside = u32(top + first_row + row) < IMAGE_HEIGHT;
                copy_async(to + row * PITCH, from + row * ROW, inside ? 16 : 0);
            }
        }
    }
};

// Takes this block through its share of the batch, in bands of BAND rows, fetching ahead of the work.
// Calls stage.fetch(arguments, image, top row), and work(stage, image, top row) once that has arrived.
template <int IMAGE_HEIGHT, int BAND, class Arguments, class Stage, class Work>
INLINE void for_each_band(const Arguments& arguments, Stage (&stages)[STAGES], Work work) {
    constexpr u32 BANDS = IMAGE_HEIGHT / BAND;
    const u32 count = u32(arguments.batch) * BANDS;
    auto fetch = [&](u32 stage, u32 band) {
        if (band < count) stages[stage].fetch(arguments, band / BANDS, band % BANDS * BAND);
        commit_copies();
    };
    // In this order, the next kernel starts only when the one before this has ended.
    await_earlier_kernels();
    admit_next_kernel();
    UNROLL for (int stage = 0; stage < STAGES - 1; stage++) fetch(stage, blockIdx.x + stage * gridDim.x);
#pragma unroll 1
    for (u32 band = blockIdx.x, stage = 0; band < count; band += gridDim.x, stage = (stage + 1) % STAGES) {
        await_copies<STAGES - 2>();
        barrier();
        fetch((stage + STAGES - 1) % STAGES, band + (STAGES - 1) * gridDim.x);
        work(stages[stage], band / BANDS, int(band % BANDS * BAND));
    }
}
