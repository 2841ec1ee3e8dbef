// The gradients of cil_forward.cu's parameters. It computes the features again, transposed, which makes them
// operands of the sums over pixels without leaving the registers.
#include "cil.cuh"

struct Arguments {
    u64 batch;
    Inputs inputs;
    const Chunk* output;
    const Chunk* gradient;
    // For each warp: a mixer's gradient for each feature, the weights' and the bias's. sum.cu adds them up.
    float* partial_sums;
};

struct Stage : Band {
    Tile<OUTPUTS / 8, WIDTH, 8> output, gradient;

    INLINE void fetch(const Arguments& arguments, u64 image, int top) {
        Band::fetch(arguments.inputs, image, top);
        if (RECTIFY) output.fetch<HEIGHT>(arguments.output, image, top);
        gradient.fetch<HEIGHT>(arguments.gradient, image, top);
    }

    // The gradient before the ReLU, in two rows of a square.
    template <Operand OPERAND> INLINE Words<4> gradient_fragment(int row, int left) {
        Words<4> values = gradient.fragment<OPERAND, 1>(0, row, left, {});
        if (RECTIFY) {
            const Words<4> outputs = output.fragment<OPERAND, 1>(0, row, left, {});
            UNROLL for (int i = 0; i < 4; i++) values[i] &= pair_greater(outputs[i], 0);
        }
        return values;
    }
};

struct Shared {
    Stage stages[STAGES];
};

// Products over pixels have eight columns. Columns 2t and 2t + 1 take the values t and t + 4, as Mixers does.
static_assert(DEPTH <= 2, "a pixel's values must fit one product");

struct Sums {
    float mixers[2 * GROUPS][DEPTH][DIM], weights[2 * GROUPS][4], bias[4];

    INLINE void store(float* partial) const {
        Mixers::for_each([&](int octet, int step, int column, u32 feature, u32 row) {
            partial[(feature * DIM + row) * DIM + column] = mixers[octet][step][column] * scale();
        });
        partial += FEATURES * DIM * DIM;
        UNROLL for (int i = 0; i < 2 * GROUPS * 4; i++) {
            const u32 output = quad() + i / 2 % 2 * 8, feature = i / 4 * 8 + quad_lane() * 2 + i % 2;
            if (feature < FEATURES) partial[output * FEATURES + feature] = weights[i / 4][i % 4];
        }
        partial += OUTPUTS * FEATURES;
        if (quad_lane() < 2) partial[quad() + quad_lane() * 8] = quad_lane() ? bias[2] : bias[0];
    }
};

// Adds two rows of a square to the sums, and to the gradient of the square's projection.
INLINE void accumulate(Stage& band, int row, int left, const Projection& projection, const Words<4> (&weights)[GROUPS],
                       Sums& sums, float (&projection_sums)[GROUPS][4]) {
    const Words<4> gradient = band.gradient_fragment<PIXEL_COLUMNS>(row, left);
    const Words<4> transposed = band.gradient_fragment<CHANNEL_ROWS>(row, left);
    mma(sums.bias, transposed, ONES, ONES);
    u32 pixels[2][DEPTH], values[2];
    UNROLL for (int down = 0; down < 2; down++) {
        UNROLL for (int step = 0; step < DEPTH; step++) pixels[down][step] = band.pixels(step, row + down, left);
        const u32 k = quad() / 2 + quad() % 2 * 4, column = left + quad_lane() * 2;
        values[down] = pair(band.value(k, row + down, column), band.value(k, row + down, column + 1));
    }
    UNROLL for (int group = 0; group < GROUPS; group++) {
        Words<4> features, slopes;
        UNROLL for (int down = 0; down < 2; down++) {
            float z[4] = {}, feature_gradient[4] = {};
            UNROLL for (int step = 0; step < DEPTH; step++) {
                const auto& parts = projection.parts;
                mma_shallow(z, parts[2 * group][step], parts[2 * group + 1][step], pixels[down][step]);
            }
            mma(feature_gradient, weights[group], gradient[2 * down], gradient[2 * down + 1]);
            UNROLL for (int half = 0; half < 2; half++) {
                const u32 unfolded = pair(z[2 * half], z[2 * half + 1]), folded = fold(unfolded);
                const u32 slope = pair(feature_gradient[2 * half], feature_gradient[2 * half + 1]);
                features[2 * down + half] = folded;
                slopes[2 * down + half] = ABSOLUTE ? (slope ^ (unfolded & SIGNS)) & pair_greater(folded, 0) : slope;
            }
        }
        mma(sums.weights[2 * group], transposed, features[0], features[2]);
        mma(sums.weights[2 * group + 1], transposed, features[1], features[3]);
        mma(projection_sums[group], slopes, values[0], values[1]);
    }
}

KERNEL(cil_backward, Shared) {
    Shared& shared = *reinterpret_cast<Shared*>(shared_memory);
    const Mixers mixers(arguments.inputs);
    Words<4> weights[GROUPS];
    UNROLL for (int i = 0; i < 4 * GROUPS; i++) {
        const u32 output = i / 2 % 2 * 8 + quad_lane() * 2, feature = own_feature(i / 4 * 2 + i % 2);
        weights[i / 4][i % 4] =
            pair(mix_weight(arguments.inputs, output, feature), mix_weight(arguments.inputs, output + 1, feature));
    }
    Sums sums = {};

    for_each_band<HEIGHT, 8>(arguments, shared.stages, [&](Stage& band, u64 image, int top) {
#pragma unroll 1
        for (int left = warp() * 8; left < WIDTH; left += THREADS / 4) {
            const Basis basis(band, image, top, left);
            const Projection projection(mixers, basis);
            float projection_sums[GROUPS][4] = {};
#pragma unroll 1
            for (int row = 0; row < 8; row += 2) {
                accumulate(band, row, left, projection, weights, sums, projection_sums);
            }
            UNROLL for (int i = 0; i < 2 * GROUPS * DEPTH * DIM; i++) {
                const int octet = i / DIM / DEPTH, step = i / DIM % DEPTH, k = i % DIM;
                sums.mixers[octet][step][k] += projection_sums[octet / 2][octet % 2 * 2 + step] * basis.at(k, octet);
            }
        }
    });
    constexpr int LENGTH = FEATURES * DIM * DIM + OUTPUTS * FEATURES + OUTPUTS;
    sums.store(arguments.partial_sums + (blockIdx.x * (THREADS / 32) + warp()) * LENGTH);
}
