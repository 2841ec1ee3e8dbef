// What both directions of a 3x3 convolution share.
// Constants: SIDE of the square image, INPUTS and OUTPUTS in channels, and ROWS per band.
#pragma once
#include "tile.cuh"

// Raw pixels are widened to sixteen channels that hold a pixel and its two neighbors, which leaves a 3x1 filter.
#define RAW (INPUTS == 3)
constexpr int TAPS = RAW ? 1 : 3;
// Channels come in groups of sixteen.
constexpr int INPUT_GROUPS = RAW ? 1 : INPUTS / 16, OUTPUT_GROUPS = OUTPUTS / 16;
// A fragment has sixteen pixels. Where a row has only eight, it takes the others from the lower half of the band.
constexpr int FOLD = SIDE == 8 ? ROWS / 2 : 0;

template <int HEIGHT> using RawTile = Tile<1, SIDE * 3 / 16, HEIGHT>;
template <int HEIGHT> using InputTile = Tile<2 * INPUT_GROUPS, SIDE, HEIGHT>;
template <int HEIGHT> using OutputTile = Tile<2 * OUTPUT_GROUPS, SIDE, HEIGHT>;

// A warp's part of a band: one of GROUPS sets of channels, in a strip one fragment wide and STEPS rows long.
template <int GROUPS, int WARPS> struct Strip {
    static constexpr int ACROSS = FOLD ? 1 : SIDE / 16, DOWN = WARPS / GROUPS / ACROSS;
    static constexpr int STEPS = (ROWS - FOLD) / DOWN;
    static_assert(ACROSS * DOWN * GROUPS == WARPS && STEPS * DOWN == ROWS - FOLD, "the warps must tile the band");

    int group, index, row, column;

    INLINE Strip() : group(warp() % GROUPS), index(warp() % WARPS / GROUPS) {
        row = index / ACROSS * STEPS;
        column = index % ACROSS * 16;
    }

    // This lane's four channels of a convolution's output: which they are, and their place in a tile or in a band of
    // an image in memory.
    INLINE u32 quarter() const { return group * 4 + quad_lane(); }

    template <class Output> INLINE Words<2>& in_tile(Output& tile, Shift shift) const {
        return tile.half_chunk(quarter(), row, column + quad(), shift);
    }

    INLINE Words<2>& in_band(Words<2>* band, Shift shift) const {
        Words<2>* unshifted = band + ((row * SIDE + column + quad()) * 4 * GROUPS + quarter());
        return unshifted[(shift.down * SIDE + shift.right) * 4 * GROUPS];
    }
};

// The weights for one group of outputs, held in registers. pack.cu lays them out.
template <int DEPTH> struct Filter {
    Words<4> weights[3][TAPS][DEPTH];

    INLINE Filter(const Words<4>* packed, int group) {
        packed += group * 3 * TAPS * DEPTH * 32 + lane();
        UNROLL for (int i = 0; i < 3 * TAPS * DEPTH; i++) {
            weights[i / DEPTH / TAPS][i / DEPTH % TAPS][i % DEPTH] = packed[i * 32];
        }
    }

    // Slides down a strip, so that each fragment is loaded once for the three rows that it affects. Output row r reads
    // the tile's rows r to r + 2. Calls emit(shift, values) for each of this lane's pixels, with its four channels.
    template <int STEPS, class Input, class Emit>
    INLINE void convolve(Input& input, int top, int left, const float (&bias)[4], Emit emit) const {
        float sums[3][2][4];
        UNROLL for (int step = 0; step < STEPS + 2; step++) {
            UNROLL for (int i = 0; i < 8; i++) sums[step % 3][i / 4][i % 4] = bias[i / 4 * 2 + i % 2];
            UNROLL for (int i = 0; i < TAPS * DEPTH; i++) {
                const int x = i / DEPTH, group = i % DEPTH;
                const auto pixels = input.template fragment<PIXEL_ROWS, FOLD>(group, top, left, {step, x - TAPS / 2});
                UNROLL for (int y = 2; y >= 0; y--) {
                    if (step < y || step - y >= STEPS) continue;
                    const Words<4>& weight = weights[y][x][group];
                    mma(sums[(step - y) % 3][0], pixels, weight[0], weight[1]);
                    mma(sums[(step - y) % 3][1], pixels, weight[2], weight[3]);
                }
            }
            if (step < 2) continue;
            const auto& done = sums[(step - 2) % 3];
            UNROLL for (int half = 0; half < 2; half++) {
                float values[4] = {done[0][2 * half], done[0][2 * half + 1], done[1][2 * half], done[1][2 * half + 1]};
                emit(Shift{step - 2 + half * FOLD, FOLD ? 0 : half * 8}, values);
            }
        }
    }
};

INLINE Words<2> to_pairs(const float (&values)[4]) { return {pair(values[0], values[1]), pair(values[2], values[3])}; }

INLINE void add(float (&values)[4], Words<2> other) {
    UNROLL for (int i = 0; i < 4; i++) values[i] += i % 2 ? second_of(other[i / 2]) : first_of(other[i / 2]);
}

// Gives each pixel the nine bytes around it as channels, which bf16 holds exactly.
template <int HEIGHT> INLINE void widen(RawTile<HEIGHT>& raw, InputTile<HEIGHT>& wide) {
    block_for<HEIGHT * SIDE>([&](u32 i) {
        const u32 row = i / SIDE, column = i % SIDE, start = sizeof(Chunk) + 3 * column - 3;
        const u32* words = reinterpret_cast<const u32*>(&raw.at(0, row, -1)) + start / 4;
        const u32 shift = start % 4 * 8;
        const u32 bytes[3] = {__funnelshift_r(words[0], words[1], shift), __funnelshift_r(words[1], words[2], shift),
                              words[2] >> shift};
        float v[9];
        UNROLL for (int j = 0; j < 9; j++) v[j] = byte_to_float(bytes[j / 4] >> j % 4 * 8 & 255);
        wide.at(0, row, column) = {pair(v[0], v[1]), pair(v[2], v[3]), pair(v[4], v[5]), pair(v[6], v[7])};
        wide.at(1, row, column) = {pair(v[8], 0), 0, 0, 0};
    });
}

// The pool's choices, 0 to 8 in row-major order, take a byte each in memory and half a word in registers.
INLINE u32 choice_pair(int y, int x) { return (y * 3 + x) * 0x10001; }
INLINE Words<2> narrow_choices(Words<4> wide) { return {wide[0] | wide[1] << 8, wide[2] | wide[3] << 8}; }
INLINE u32 wide_choices(Words<2> narrow, int word) { return narrow[word / 2] >> word % 2 * 8 & 0x00ff00ff; }
