/* Follows the code of docs/files.md: a lookup in a file whose two rows of width 3 start after 5 other bytes. */
#include <assert.h>
#include <stdio.h>

static void write_row(FILE *file, unsigned char first_codes, unsigned char last_code, float scale, float bias) {
    assert(fwrite((unsigned char[]){first_codes, last_code}, 1, 2, file) == 2);
    assert(fwrite((float[]){scale, bias}, sizeof(float), 2, file) == 2);
}

int main(void) {
    FILE *file = tmpfile();
    assert(file && fputs("other", file) >= 0);
    write_row(file, 0, 0, 1, 0);
    write_row(file, 0x21, 0x0F, 2, 100);
    assert(fflush(file) == 0);

    rk_tensor *id, *row;
    float values[3];
    assert(rk_scalar_int(1, RK_INT64, &id) == RK_OK);
    assert(look_up(fileno(file), 5, 2, 3, id, &row) == RK_OK);
    assert(rk_tensor_read(row, values, sizeof values) == RK_OK);
    assert(values[0] == 102 && values[1] == 104 && values[2] == 130);
    return 0;
}
