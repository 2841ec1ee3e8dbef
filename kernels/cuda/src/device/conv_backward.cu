// Both gradients of conv_forward.cu in one pass over the data: half of the warps compute the input's and the others
// the weights'. Raw pixels need none, so there all warps work on the weights.
// POOL routes the gradient back through the pool first. SKIP adds the gradient of a skip path that starts at the input.
#include "conv.cuh"

struct Arguments {
    u64 batch;
    const Chunk* input;
    // With respect to the output before its ReLU.
    const Chunk* gradient;
    const Chunk* choices;
    const Chunk* skip;
    const Words<4>* filter;
    // The input came from a ReLU, and the gradient is wanted before it.
    u64 rectified;
    Words<2>* input_gradient;
    // The weights' gradient followed by the bias's, for each strip of each block. sum.cu adds them up.
    float* partial_sums;
};

constexpr int WEIGHT_WARPS = RAW ? THREADS / 32 : THREADS / 64;
constexpr int WEIGHTS = OUTPUTS * 9 * INPUTS;

using GradientTile = OutputTile<ROWS + 2>;

struct Stage {
#if RAW
    RawTile<ROWS> input;
#else
    InputTile<ROWS> input;
#endif
#if POOL
    Tile<OUTPUTS / 8, SIDE / 2, ROWS / 2 + 2> gradient;
    Tile<OUTPUTS / 16, SIDE / 2, ROWS / 2 + 2> choices;
#else
    GradientTile gradient;
#endif
#if SKIP
    InputTile<ROWS> skip;
#endif

    INLINE void fetch(const Arguments& arguments, u64 image, int top) {
        input.fetch<SIDE>(arguments.input, image, top);
        gradient.fetch<(SIDE >> POOL)>(arguments.gradient, image, (top >> POOL) - 1);
#if POOL
        choices.fetch<SIDE / 2>(arguments.choices, image, top / 2 - 1);
#endif
#if SKIP
        skip.fetch<SIDE>(arguments.skip, image, top);
#endif
    }
};

struct Shared {
    Stage stages[STAGES];
#if RAW
    InputTile<ROWS> wide;
#endif
#if POOL
    GradientTile unpooled;
#endif
};

#if POOL
// Each thread fills two rows of two pixels, from the four windows that overlap them.
INLINE void unpool(Stage& stage, GradientTile& unpooled) {
    constexpr int CHUNKS = OUTPUTS / 8, WIDTH = SIDE / 2;
    block_for<(ROWS / 2 + 1) * WIDTH * CHUNKS>([&](u32 i) {
        const u32 chunk = i % CHUNKS, row = i / CHUNKS / WIDTH, column = i / CHUNKS % WIDTH;
        Chunk sums[4] = {};
        UNROLL for (int window = 0; window < 4; window++) {
            const int down = window / 2, right = window % 2;
            const Chunk gradient = stage.gradient.at(chunk, row + down, column + right);
            const Words<2> choices = stage.choices.half_chunk(chunk, row, column, {down, right});
            UNROLL for (int pixel = 0; pixel < 4; pixel++) {
                const int y = pixel / 2 + 2 - 2 * down, x = pixel % 2 + 1 - 2 * right;
                if (y > 2 || x < 0) continue;
                UNROLL for (int j = 0; j < 4; j++) {
                    const u32 chosen = pair_equal(wide_choices(choices, j), choice_pair(y, x));
                    sums[pixel][j] = pair_fma(gradient[j] & chosen, ONES, sums[pixel][j]);
                }
            }
        }
        UNROLL for (int pixel = 0; pixel < 4; pixel++) {
            unpooled.at(chunk, 2 * row + pixel / 2, 2 * column + pixel % 2) = sums[pixel];
        }
    });
}
#endif

// Every warp runs this loop, whatever its role. Calls work(stage, input, gradient, image, top row).
template <class Work> INLINE void for_each_unpooled_band(const Arguments& arguments, Shared& shared, Work work) {
    for_each_band<SIDE, ROWS>(arguments, shared.stages, [&](Stage& stage, u64 image, int top) {
#if RAW
        auto& input = shared.wide;
        widen(stage.input, input);
#else
        auto& input = stage.input;
#endif
#if POOL
        auto& gradient = shared.unpooled;
        unpool(stage, gradient);
#else
        auto& gradient = stage.gradient;
#endif
        if (RAW || POOL) barrier();
        work(stage, input, gradient, image, top);
    });
}

INLINE void input_gradient(const Arguments& arguments, Shared& shared) {
    using Part = Strip<INPUT_GROUPS, WEIGHT_WARPS>;
    const Part strip;
    const Filter<OUTPUT_GROUPS> filter(arguments.filter, strip.group);
    const u32 floor = arguments.rectified ? 0 : LOWEST;
    auto work = [&](Stage& stage, InputTile<ROWS>& input, GradientTile& gradient, u64 image, int top) {
        Words<2>* output = arguments.input_gradient + (image * SIDE + top) * SIDE * (INPUTS / 4);
        auto emit = [&](Shift shift, float (&values)[4]) {
#if SKIP
            add(values, strip.in_tile(stage.skip, shift));
#endif
            const Words<2> inputs = strip.in_tile(input, shift);
            Words<2> result = to_pairs(values);
            UNROLL for (int i = 0; i < 2; i++) result[i] &= pair_greater(inputs[i], floor);
            strip.in_band(output, shift) = result;
        };
        filter.convolve<Part::STEPS>(gradient, strip.row, strip.column, {0, 0, 0, 0}, emit);
    };
    for_each_unpooled_band(arguments, shared, work);
}

// A warp keeps the sums for one group of outputs and one of inputs in registers, over all of the block's bands.
INLINE void weight_gradient(const Arguments& arguments, Shared& shared) {
    using Part = Strip<OUTPUT_GROUPS * INPUT_GROUPS, WEIGHT_WARPS>;
    const Part strip;
    const int output_group = strip.group / INPUT_GROUPS, input_group = strip.group % INPUT_GROUPS;
    float sums[3][TAPS][2][4] = {}, bias_sums[4] = {};
    for_each_unpooled_band(arguments, shared, [&](Stage&, InputTile<ROWS>& input, GradientTile& gradient, u64, int) {
        const int top = strip.row, left = strip.column;
        Words<4> inputs[3];
        UNROLL for (int step = 0; step < Part::STEPS + 2; step++) {
            if (step < Part::STEPS) {
                inputs[step % 3] = input.fragment<CHANNEL_COLUMNS, FOLD>(input_group, top, left, {step, 0});
            }
            UNROLL for (int x = 0; x < TAPS; x++) {
                const Shift shift = {step, TAPS / 2 - x};
                const Words<4> shifted = gradient.fragment<CHANNEL_ROWS, FOLD>(output_group, top, left, shift);
                UNROLL for (int y = 0; y < 3; y++) {
                    const int input_step = step + y - 2;
                    if (input_step < 0 || input_step >= Part::STEPS) continue;
                    const Words<4>& pixels = inputs[input_step % 3];
                    mma(sums[y][x][0], shifted, pixels[0], pixels[1]);
                    mma(sums[y][x][1], shifted, pixels[2], pixels[3]);
                    if (y == 1 && x == TAPS / 2) mma(bias_sums, shifted, ONES, ONES);
                }
            }
        }
    });

    const u32 strips_before = blockIdx.x * Part::ACROSS * Part::DOWN + strip.index;
    float* partial = arguments.partial_sums + strips_before * (WEIGHTS + OUTPUTS);
    UNROLL for (int half = 0; half < 2; half++) {
        const int output = output_group * 16 + half * 8 + quad();
        if (input_group == 0 && quad_lane() == 0) partial[WEIGHTS + output] = bias_sums[2 * half];
        UNROLL for (int i = 0; i < 3 * TAPS * 2; i++) {
            const int y = i / 2 / TAPS, x = i / 2 % TAPS, input = input_group * 16 + i % 2 * 8 + quad_lane() * 2;
            const float first = sums[y][x][i % 2][2 * half], second = sums[y][x][i % 2][2 * half + 1];
            float* to = partial + (output * 9 + y * 3 + x) * INPUTS + input;
            if (RAW) {
                if (input < 9) to[0] = first * RAW_SCALE;
                if (input + 1 < 9) to[1] = second * RAW_SCALE;
            } else {
                *reinterpret_cast<Words<2>*>(to) = {__float_as_uint(first), __float_as_uint(second)};
            }
        }
    }
}

KERNEL(conv_backward, Shared) {
    Shared& shared = *reinterpret_cast<Shared*>(shared_memory);
    for (Stage& stage : shared.stages) {
        if (RAW) stage.input.fill_margins(0);
        stage.gradient.fill_margins(0);
    }
#if POOL
    shared.unpooled.fill_margins(0);
#endif
    if (RAW || warp() < WEIGHT_WARPS) {
        weight_gradient(arguments, shared);
    } else {
        input_gradient(arguments, shared);
    }
}
