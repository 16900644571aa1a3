/* The passes of one `Mlp`, for updates that are otherwise written in Python. It follows sac.c, whose arena it uses.
 *
 * `memory` holds a trace for each member, and then room to work. Only the first `members` of the network take part.
 */

static Trace next_trace(Arena *arena, const Mlp *mlp, Index rows) {
    Index stride = whole_tiles(rows) + LANES;
    return trace_in(arena, mlp, rows, stride, matrix(arena, mlp->sizes[0], stride));
}

/* How many values the passes need in their `memory` for this many `rows` at a time. */
Index passes_size(const Mlp *mlp, Index rows) {
    Arena arena = {0};
    Index widest = 0;
    for (Index i = 0; i <= mlp->members; i++) next_trace(&arena, mlp, rows);
    for (Index i = 0; i <= mlp->layers; i++)
        if (mlp->sizes[i] > widest) widest = mlp->sizes[i];
    matrix(&arena, rows, whole_tiles(widest) + LANES);
    return arena.used;
}

/* `x` is (rows, inputs), and `member_step` further on for each member. `outputs` is (members, outputs, rows).
 * The traces are those of the last `chunk` rows. */
void pass_forward(const Mlp *mlp, Index members, Index rows, float *memory, Index chunk, const float *x,
                  Index member_step, float *outputs) {
    Arena arena = {memory};
    Index inputs = mlp->sizes[0], width = mlp->sizes[mlp->layers];
    for (Index member = 0; member < members; member++, x += member_step, outputs += width * rows) {
        Trace trace = next_trace(&arena, mlp, chunk);
        for (Index first = 0; first < rows; first += chunk) {
            if (rows - first < chunk) trace.rows = rows - first;
            put_rows(x + first * inputs, inputs, &trace, trace.values[0]);
            forward(mlp, member, &trace);
            for (Index i = 0; i < width; i++)
                memcpy(outputs + i * rows + first, trace.values[mlp->layers] + i * trace.stride,
                       trace.rows * sizeof(float));
        }
    }
}

/* `d_outputs` is (members, rows, outputs). Set the network's gradient or, if given, add to `d_inputs`: (inputs, rows). */
void pass_backward(const Mlp *mlp, Index members, Index rows, float *memory, const float *d_outputs, float *d_inputs) {
    Arena traces = {memory}, room = {memory};
    for (Index member = 0; member < members; member++) next_trace(&room, mlp, rows);
    Trace deltas = next_trace(&room, mlp, rows);
    Index width = mlp->sizes[mlp->layers];
    for (Index member = 0; member < members; member++) {
        Trace trace = next_trace(&traces, mlp, rows);
        put_rows(d_outputs + member * rows * width, width, &deltas, deltas.values[mlp->layers]);
        if (!d_inputs) {
            backward(mlp, member, &trace, &deltas, memory + room.used);
            continue;
        }
        for (Index number = mlp->layers - 1; number >= 0; number--)
            through(mlp, member, number, 0, &trace, deltas.values[number + 1], deltas.values[number]);
        for (Index i = 0; i < mlp->sizes[0]; i++)
            for (Index row = 0; row < rows; row++) d_inputs[i * rows + row] += deltas.values[0][i * deltas.stride + row];
    }
}
