/* Serves bags from a plain, quantised or keyed table that Python saved. It answers each line of ids with the mean of
 * their rows, or with an error:   echo 3 1 4 | serve_bags model.safetensors words */
#define _POSIX_C_SOURCE 200809L // NOLINT(bugprone-reserved-identifier): it asks for getline.
#include <rowkit/rowkit.h>

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void answer(const rk_table *table, char *line) {
    int64_t *ids = malloc((strlen(line) + 1) * sizeof *ids), count = 0;
    errno = 0;
    for (char *end = line; ids && (ids[count] = strtoll(line, &end, 10), end > line); line = end)
        count++;
    const rk_embedding_bag_options options = {.mode = RK_BAG_MEAN, .dtype = RK_FLOAT32};
    rk_tensor *bag = NULL, *mean = NULL;
    if (!ids || errno == ERANGE || line[strspn(line, " \t\r\n")])
        printf("error: expected a line of int64 ids");
    else if (rk_tensor_wrap(ids, RK_INT64, 2, (int64_t[]){1, count}, NULL, &bag) ||
             rk_table_bag(table, bag, NULL, &options, &mean))
        printf("error: %s", rk_last_error());
    for (int64_t i = 0; mean && i < rk_tensor_size(mean); i++)
        printf("%s%.9g", i > 0 ? " " : "", ((const float *)rk_tensor_data(mean))[i]);
    puts("");
    rk_tensor_release(mean);
    rk_tensor_release(bag);
    free(ids);
}

int main(int count, char **arguments) {
    rk_file *file = NULL;
    rk_table *table = NULL;
    if (count != 3 || rk_file_open(arguments[1], &file) || rk_file_table(file, arguments[2], &table))
        fprintf(stderr, "%s\n", count != 3 ? "usage: serve_bags FILE TABLE" : rk_last_error());
    rk_file_close(file);
    char *line = NULL;
    for (size_t capacity = 0; table && getline(&line, &capacity, stdin) >= 0; fflush(stdout))
        answer(table, line);
    const int status = table ? EXIT_SUCCESS : EXIT_FAILURE;
    free(line);
    rk_table_free(table);
    return status;
}
