/* Follows the code of docs/c-api.md: a bag from a file whose table has two rows of width 1. */
#include <assert.h>
#include <stdio.h>

int main(void) {
    const char header[64] = "{\"words\":{\"dtype\":\"F32\",\"shape\":[2,1],\"data_offsets\":[0,8]}}    ";
    FILE *file = fopen("model.safetensors", "wb");
    assert(file && fwrite(&(uint64_t){sizeof header}, 8, 1, file) == 1 && fwrite(header, sizeof header, 1, file) == 1);
    assert(fwrite((float[]){10, 1}, sizeof(float), 2, file) == 2 && fclose(file) == 0);

    rk_tensor *ids, *sums;
    float sum;
    assert(rk_tensor_wrap((int64_t[]){0, 1, 1}, RK_INT64, 2, (int64_t[]){1, 3}, NULL, &ids) == RK_OK);
    assert(sum_words(ids, &sums) == RK_OK);
    assert(rk_tensor_read(sums, &sum, sizeof sum) == RK_OK && sum == 12);
    return 0;
}
