/* Gives the fuzzer's target seeded random bytes, so that any build can run it: the optimised kernels, and NEON too.
 * The arguments are the first seed and the number of scripts. */
#include "script.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

int main(int count, char **words) {
    REQUIRE(count == 3);
    const uint64_t first = strtoull(words[1], NULL, 10), end = first + strtoull(words[2], NULL, 10);
    for (uint64_t seed = first; seed < end; seed++) {
        uint8_t bytes[256];
        fill_bytes(seed, bytes, sizeof bytes);
        if (getenv("ROWKIT_TRACE"))
            printf("seed %" PRIu64 "\n", seed);
        LLVMFuzzerTestOneInput(bytes, 16 + seed % (sizeof bytes - 16));
    }
}
