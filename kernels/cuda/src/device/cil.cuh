// What both directions of the color-invariant layer share. A warp works on one 8x8 square of pixels at a time, for
// which the mixers and the basis collapse into one small matrix, the projection.
// Constants: HEIGHT, WIDTH, STACK, DIM, CHANNELS, PATCH (a multiple of 8), ABSOLUTE, RECTIFY and SCALE_BITS.
#pragma once
#include "tile.cuh"

constexpr int FRAMES = DIM / 3, FEATURES = CHANNELS * DIM, OUTPUTS = 16;
// Features come in groups of sixteen, and a pixel's values in steps of four.
constexpr int GROUPS = (FEATURES + 15) / 16, DEPTH = (DIM + 3) / 4;
constexpr int BASIS_ROWS = (HEIGHT + PATCH - 1) / PATCH, BASIS_COLUMNS = (WIDTH + PATCH - 1) / PATCH;
constexpr u32 SIGNS = 0x80008000;

struct Inputs {
    const Chunk* frames;
    const Chunk* bases;
    const float* mixers;
    const float* weights;
};

// Every constant factor of the layer.
INLINE float scale() { return __uint_as_float(SCALE_BITS); }

INLINE float mix_weight(const Inputs& inputs, u32 output, u32 feature) {
    return feature < FEATURES ? inputs.weights[output * FEATURES + feature] : 0;
}

// Eight rows of an observation, and the bases for them.
struct Band {
    static constexpr int BASIS_BYTES = BASIS_COLUMNS * DIM * DIM * sizeof(short);

    Tile<1, WIDTH * 3 / 16, 8> frames[FRAMES];
    // The chunks that enclose the bases, which start anywhere in the first.
    Chunk bases[BASIS_BYTES / 16 + 2];

    static INLINE u64 basis_offset(u64 image, int top) { return (image * BASIS_ROWS + top / PATCH) * BASIS_BYTES; }

    INLINE void fetch(const Inputs& inputs, u64 image, int top) {
        UNROLL for (int i = 0; i < FRAMES; i++) {
            frames[i].fetch<HEIGHT>(inputs.frames, image * STACK + STACK - FRAMES + i, top);
        }
        const u64 offset = basis_offset(image, top);
        block_for<BASIS_BYTES / 16 + 2>([&](u32 i) {
            const int left = int(offset % 16) + BASIS_BYTES - int(i * 16);
            if (left > 0) copy_async(bases + i, inputs.bases + offset / 16 + i, left < 16 ? left : 16);
        });
    }

    // Value `k` of a pixel. Past DIM it repeats the last, which meets only zeros.
    INLINE float value(u32 k, int row, int column) {
        k = k < DIM ? k : DIM - 1;
        const u8* line = reinterpret_cast<const u8*>(&frames[FRAMES > 1 ? k / 3 : 0].at(0, row, 0));
        return byte_to_float(line[column * 3 + k % 3]);
    }

    // A row of a square as an operand. Each value comes twice, to meet both parts of the projection.
    INLINE u32 pixels(int step, int row, int left) {
        const float x = value(step * 4 + quad_lane(), row, left + quad());
        return pair(x, x);
    }
};

// For every eight features, a lane looks after feature quad() and the pixel's values quad_lane() + 4 * step.
INLINE u32 own_feature(int octet) { return octet * 8 + quad(); }

// The columns of a square's basis, rotated so that the one for a lane's feature has a place known when compiling.
struct Basis {
    float columns[DIM][DIM];

    INLINE Basis(Band& band, u64 image, int top, int left) {
        const short* values = reinterpret_cast<const short*>(band.bases) + Band::basis_offset(image, top) % 16 / 2;
        values += left / PATCH * DIM * DIM;
        UNROLL for (int i = 0; i < DIM * DIM; i++) {
            columns[i / DIM][i % DIM] = values[i % DIM * DIM + (i / DIM + quad()) % DIM];
        }
    }

    INLINE float at(int row, int octet) const { return columns[octet * 8 % DIM][row]; }
};

// The rows of the mixers that a lane needs, scaled.
struct Mixers {
    float rows[2 * GROUPS][DEPTH][DIM];

    // Calls visit(octet, step, column, feature, row) for each entry that this lane holds and that is not padding.
    template <class Visit> static INLINE void for_each(Visit visit) {
        UNROLL for (int i = 0; i < 2 * GROUPS * DEPTH * DIM; i++) {
            const int octet = i / DIM / DEPTH, step = i / DIM % DEPTH;
            const u32 feature = own_feature(octet), row = step * 4 + quad_lane();
            if (feature < FEATURES && row < DIM) visit(octet, step, i % DIM, feature, row);
        }
    }

    INLINE explicit Mixers(const Inputs& inputs) : rows{} {
        for_each([&](int octet, int step, int column, u32 feature, u32 row) {
            rows[octet][step][column] = inputs.mixers[(feature / DIM * DIM + row) * DIM + column] * scale();
        });
    }
};

// Minor singular directions are small differences of large terms, so each entry is the sum of two bf16.
struct Projection {
    u32 parts[2 * GROUPS][DEPTH];

    INLINE Projection(const Mixers& mixers, const Basis& basis) {
        UNROLL for (int i = 0; i < 2 * GROUPS * DEPTH; i++) {
            const int octet = i / DEPTH, step = i % DEPTH;
            float entry = 0;
            UNROLL for (int k = 0; k < DIM; k++) entry += mixers.rows[octet][step][k] * basis.at(k, octet);
            parts[octet][step] = pair(entry, entry - first_of(pair(entry, 0)));
        }
    }
};

INLINE u32 fold(u32 features) { return ABSOLUTE ? features & ~SIGNS : features; }
