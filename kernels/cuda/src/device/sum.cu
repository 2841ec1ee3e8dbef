// Adds up the rows of each of the MATRICES, in a fixed order. A block takes 32 columns.
#include "tile.cuh"

struct Arguments {
    // The matrices' totals, one after another.
    float* totals;
    struct {
        const float* values;
        u64 rows, columns;
    } matrices[MATRICES];
};

constexpr int WARPS = THREADS / 32;

struct Shared {
    float sums[WARPS][32];
};

KERNEL(sum, Shared) {
    Shared& shared = *reinterpret_cast<Shared*>(shared_memory);
    float* totals = arguments.totals;
    u32 index = 0, block = blockIdx.x;
    while (block * 32 >= arguments.matrices[index].columns) {
        block -= (arguments.matrices[index].columns + 31) / 32;
        totals += arguments.matrices[index++].columns;
    }
    const auto matrix = arguments.matrices[index];
    const u32 rows = matrix.rows, columns = matrix.columns, column = block * 32 + lane();

    float total = 0;
    if (column < columns) {
#pragma unroll 8
        for (u32 row = warp(); row < rows; row += WARPS) total += matrix.values[row * columns + column];
    }
    shared.sums[warp()][lane()] = total;
    barrier();
    if (warp() > 0 || column >= columns) return;
    UNROLL for (int other = 1; other < WARPS; other++) total += shared.sums[other][lane()];
    totals[column] = total;
}
