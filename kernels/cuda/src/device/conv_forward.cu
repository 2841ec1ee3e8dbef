// A 3x3 convolution with its bias, then a max-pool (POOL) or the sum with a skip path (SKIP), then perhaps a ReLU.
#include "conv.cuh"

struct Arguments {
    u64 batch;
    const Chunk* input;
    const Chunk* skip;
    const Words<4>* filter;
    const float* bias;
    u64 rectify;
    Words<2>* output;
    // Null when no gradient will be needed.
    Words<2>* choices;
};

// The pool's windows reach one row above the band.
constexpr int INPUT_ROWS = ROWS + 2 + POOL;

struct Stage {
#if RAW
    RawTile<INPUT_ROWS> input;
#else
    InputTile<INPUT_ROWS> input;
#endif
#if SKIP
    OutputTile<ROWS> skip;
#endif

    INLINE void fetch(const Arguments& arguments, u64 image, int top) {
        input.fetch<SIDE>(arguments.input, image, top - 1 - POOL);
#if SKIP
        skip.fetch<SIDE>(arguments.skip, image, top);
#endif
    }
};

struct Shared {
    Stage stages[STAGES];
#if RAW
    InputTile<INPUT_ROWS> wide;
#endif
#if POOL
    OutputTile<ROWS + 1> unpooled;
#endif
};

INLINE void pool(OutputTile<ROWS + 1>& unpooled, u32 floor, Chunk* output, Words<2>* choices, u64 start) {
    constexpr int CHUNKS = OUTPUTS / 8, WIDTH = SIDE / 2;
    block_for<ROWS / 2 * WIDTH * CHUNKS>([&](u32 i) {
        const int row = i / CHUNKS / WIDTH * 2, column = i / CHUNKS % WIDTH * 2;
        Chunk best = unpooled.at(i % CHUNKS, row, column - 1);
        Words<4> choice = {};
        UNROLL for (int tap = 1; tap < 9; tap++) {
            const Chunk values = unpooled.at(i % CHUNKS, row + tap / 3, column - 1 + tap % 3);
            UNROLL for (int j = 0; j < 4; j++) {
                const u32 better = pair_greater(values[j], best[j]);
                choice[j] = (choice[j] & ~better) | (choice_pair(tap / 3, tap % 3) & better);
                best[j] = pair_max(best[j], values[j]);
            }
        }
        UNROLL for (int j = 0; j < 4; j++) best[j] = pair_max(best[j], floor);
        output[start + i] = best;
        if (choices) choices[start + i] = narrow_choices(choice);
    });
}

KERNEL(conv_forward, Shared) {
    Shared& shared = *reinterpret_cast<Shared*>(shared_memory);
    using Part = Strip<OUTPUT_GROUPS, THREADS / 32>;
    const Part strip;
    const Filter<INPUT_GROUPS> filter(arguments.filter, strip.group);
    const u32 floor = arguments.rectify ? 0 : LOWEST;
    float bias[4];
    UNROLL for (int i = 0; i < 4; i++) bias[i] = arguments.bias[strip.quarter() * 4 + i];
    for (Stage& stage : shared.stages) stage.input.fill_margins(0);
#if POOL
    shared.unpooled.fill_margins(LOWEST);
#endif

    for_each_band<SIDE, ROWS>(arguments, shared.stages, [&](Stage& stage, u64 image, int top) {
#if RAW
        auto& input = shared.wide;
        widen(stage.input, input);
        barrier();
#else
        auto& input = stage.input;
#endif
        const u64 start = (image * SIDE + top) * SIDE * (OUTPUTS / 4);
        auto emit = [&](Shift shift, float (&values)[4]) {
#if SKIP
            add(values, strip.in_tile(stage.skip, shift));
#endif
            const Words<2> rounded = to_pairs(values);
#if POOL
            // A strip's first row is the last of the strip above, or padding at the top of the image.
            if (shift.down == 0 && strip.row > 0) return;
            const bool padding = shift.down == 0 && top == 0;
            strip.in_tile(shared.unpooled, shift) = padding ? Words<2>{LOWEST, LOWEST} : rounded;
#else
            strip.in_band(arguments.output + start, shift) = {pair_max(rounded[0], floor), pair_max(rounded[1], floor)};
#endif
        };
        filter.convolve<Part::STEPS + POOL>(input, strip.row, strip.column, bias, emit);
#if POOL
        barrier();
        pool(shared.unpooled, floor, reinterpret_cast<Chunk*>(arguments.output), arguments.choices, start / 8);
#endif
    });
}
