// Applies a color map to each observation. A block takes one frame.
#include "tile.cuh"

// As `cil_core::ColorMap`.
struct ColorMap {
    float matrix[3][3], background_matrix[3][3], offset[3], tone, background_origin[2], background_velocity[2];
    float key_index, key_radius_squared;
};

struct Arguments {
    // [B, STACK, HEIGHT, WIDTH, 3], and the output likewise.
    const u8* frames;
    // [B]
    const ColorMap* maps;
    // [BACKGROUND_HEIGHT, BACKGROUND_WIDTH, 3]
    const u8* background;
    u8* output;
};

struct Shared {};

KERNEL(color_map, Shared) {
    const ColorMap map = arguments.maps[blockIdx.x / STACK];
    const u64 start = u64(blockIdx.x) * (HEIGHT * WIDTH * 3);
    const float time = blockIdx.x % STACK;
    const int top = min(max(int(map.background_origin[0] + time * map.background_velocity[0]), 0), BACKGROUND_HEIGHT - HEIGHT);
    const int left = min(max(int(map.background_origin[1] + time * map.background_velocity[1]), 0), BACKGROUND_WIDTH - WIDTH);
    const float darkening = fmaxf(map.tone, 0), brightening = fmaxf(-map.tone, 0);
    const u64 oldest_frame = u64(blockIdx.x - blockIdx.x % STACK) * (HEIGHT * WIDTH * 3);
    const u8* key = arguments.frames + oldest_frame + 3 * min(max(int(map.key_index), 0), int(HEIGHT * WIDTH - 1));
    block_for<HEIGHT * WIDTH>([&](u32 index) {
        const u8* original = arguments.frames + start + 3 * index;
        const u8* behind = arguments.background + 3 * ((top + index / WIDTH) * BACKGROUND_WIDTH + left + index % WIDTH);
        int distance = 0, pixel[3];
        UNROLL for (int color = 0; color < 3; color++) {
            const int difference = int(original[color]) - int(key[color]);
            distance += difference * difference;
        }
        UNROLL for (int color = 0; color < 3; color++) {
            pixel[color] = distance < map.key_radius_squared ? min(max(2 * behind[color] - 128, 0), 255) : original[color];
        }
        UNROLL for (int color = 0; color < 3; color++) {
            float sum = 0;
            UNROLL for (int input = 0; input < 3; input++) {
                sum += map.matrix[color][input] * pixel[input] + map.background_matrix[color][input] * behind[input];
            }
            const float value = __saturatef(sum / 255 + map.offset[color]);
            const float curved = value + darkening * (value * value - value) + brightening * (sqrtf(value) - value);
            arguments.output[start + 3 * index + color] = __float2uint_rn(curved * 255);
        }
    });
}
