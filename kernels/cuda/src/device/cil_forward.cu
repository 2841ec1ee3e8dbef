// The color-invariant layer and its mix. The features pass from one product to the next in registers.
#include "cil.cuh"

struct Arguments {
    u64 batch;
    Inputs inputs;
    const float* bias;
    Words<2>* output;
};

struct Stage : Band {
    INLINE void fetch(const Arguments& arguments, u64 image, int top) { Band::fetch(arguments.inputs, image, top); }
};

struct Shared {
    Stage stages[STAGES];
};

KERNEL(cil_forward, Shared) {
    Shared& shared = *reinterpret_cast<Shared*>(shared_memory);
    const Mixers mixers(arguments.inputs);
    Words<4> weights[GROUPS];
    UNROLL for (int i = 0; i < 4 * GROUPS; i++) {
        const u32 output = output_channel(i / 2 % 2, quad()), feature = i / 4 * 16 + i % 2 * 8 + quad_lane() * 2;
        weights[i / 4][i % 4] =
            pair(mix_weight(arguments.inputs, output, feature), mix_weight(arguments.inputs, output, feature + 1));
    }
    float bias[4];
    UNROLL for (int i = 0; i < 4; i++) bias[i] = arguments.bias[quad_lane() * 4 + i];

    for_each_band<HEIGHT, 8>(arguments, shared.stages, [&](Stage& band, u64 image, int top) {
#pragma unroll 1
        for (int left = warp() * 8; left < WIDTH; left += THREADS / 4) {
            const Projection projection(mixers, Basis(band, image, top, left));
            Words<2>* output = arguments.output + ((image * HEIGHT + top) * WIDTH + left) * 4 + lane();
            UNROLL for (int row = 0; row < 8; row += 2) {
                u32 pixels[DEPTH][2];
                UNROLL for (int i = 0; i < 2 * DEPTH; i++) pixels[i / 2][i % 2] = band.pixels(i / 2, row + i % 2, left);
                float sums[2][4] = {{bias[0], bias[1], bias[0], bias[1]}, {bias[2], bias[3], bias[2], bias[3]}};
                UNROLL for (int group = 0; group < GROUPS; group++) {
                    Words<4> features;
                    UNROLL for (int half = 0; half < 2; half++) {
                        float z[4] = {};
                        UNROLL for (int step = 0; step < DEPTH; step++) {
                            mma_shallow(z, pixels[step][0], pixels[step][1], projection.parts[2 * group + half][step]);
                        }
                        features[2 * half] = fold(pair(z[0], z[1]));
                        features[2 * half + 1] = fold(pair(z[2], z[3]));
                    }
                    mma(sums[0], features, weights[group][0], weights[group][1]);
                    mma(sums[1], features, weights[group][2], weights[group][3]);
                }
                UNROLL for (int down = 0; down < 2; down++) {
                    Words<2> result;
                    UNROLL for (int n = 0; n < 2; n++) {
                        result[n] = pair_max(pair(sums[n][2 * down], sums[n][2 * down + 1]), RECTIFY ? 0 : LOWEST);
                    }
                    output[(row + down) * WIDTH * 4] = result;
                }
            }
        }
    });
}
