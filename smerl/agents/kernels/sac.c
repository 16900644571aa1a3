/* What `LearnerStack` and the replay memory compute, for one learner after another. The tests compare the two.
 *
 * Arrays from Python hold the first learner's rows, then as many of the second's, and so on.
 */
#include "networks.h"

#define BLOWN_UP 2
#define LEAST_LOG_STD (-10)
#define MOST_LOG_STD 2

typedef struct {
    Mlp actor, critics, targets;
    Adam actor_adam, critics_adam, temperature_adam;
    Normaliser observations, rewards, privileged;
    Index latents;
    const float *codes;
    float tau, target_entropy, sees_reward;
} Learner;

/* An `NStepBatch`. */
typedef struct {
    float *observation, *previous_reward, *action;
    int64_t *latent;
    float *episode_return, *reward, *next_observation, *weight, *last_observation, *last_reward, *discount;
    float *privileged, *last_privileged;
} Batch;

typedef struct {
    Index motors;
    Trace actor, actor_deltas, critics[2], critic_deltas;
    float *inputs, *action; /* a state and then an action */
    float *transposed, *offset, *log_prob, *target, *dq_da[2];
} Workspace;

/* Hands out whole vectors of `memory`, or only counts them if there is none. */
typedef struct {
    float *memory;
    Index used;
} Arena;

static float *matrix(Arena *arena, Index lines, Index stride) {
    float *start = arena->memory ? arena->memory + arena->used : NULL;
    arena->used += (lines + LANES - 1) / LANES * LANES * stride;
    return start;
}

static Trace trace_in(Arena *arena, const Mlp *mlp, Index rows, Index stride, float *inputs) {
    Trace trace = {rows, stride, {inputs}};
    for (Index i = 1; i <= mlp->layers; i++) trace.values[i] = matrix(arena, mlp->sizes[i], stride);
    return trace;
}

static Workspace workspace_in(Arena *arena, const Learner *learner, Index rows) {
    const Mlp *actor = &learner->actor, *critics = &learner->critics;
    Index stride = whole_tiles(rows) + LANES; /* at a power of two, the lines would compete for a few cache sets */
    Workspace space = {.motors = actor->sizes[actor->layers] / 2};
    space.inputs = matrix(arena, critics->sizes[0], stride);
    if (arena->memory) space.action = space.inputs + (critics->sizes[0] - space.motors) * stride;
    space.actor = trace_in(arena, actor, rows, stride, space.inputs);
    space.actor_deltas = trace_in(arena, actor, rows, stride, NULL);
    for (int twin = 0; twin < 2; twin++) {
        space.critics[twin] = trace_in(arena, critics, rows, stride, space.inputs);
        space.dq_da[twin] = matrix(arena, space.motors, stride);
    }
    space.critic_deltas = space.actor_deltas; /* the hidden layers are alike, and the actor has more outputs */
    space.actor_deltas.values[actor->layers] = matrix(arena, 2 * space.motors, stride);
    Index widest = 0;
    for (Index i = critics->layers > 1; i < critics->layers; i++)
        if (critics->sizes[i] > widest) widest = critics->sizes[i];
    space.transposed = matrix(arena, rows, whole_tiles(widest) + LANES);
    space.offset = matrix(arena, space.motors, stride);
    space.log_prob = matrix(arena, 1, stride);
    space.target = matrix(arena, 1, stride);
    return space;
}

/* How many values `learn` needs in its `memory` for minibatches of this many `rows`, and `act` for as many robots. */
Index workspace_size(const Learner *learner, Index rows) {
    Arena arena = {0};
    workspace_in(&arena, learner, rows);
    return arena.used;
}

static float *put_rows(const float *x, Index width, const Trace *trace, float *to) {
    for (Index i = 0; i < width; i++, to += trace->stride)
        for (Index row = 0; row < trace->rows; row++) to[row] = x[row * width + i];
    return to;
}

static float *put_actor_inputs(const Learner *learner, const Workspace *space, const float *observation,
                               const int64_t *latent) {
    Index rows = space->actor.rows, stride = space->actor.stride;
    float *to = space->inputs;
    for (Index i = 0; i < learner->latents; i++, to += stride)
        for (Index row = 0; row < rows; row++) to[row] = learner->codes[latent[row] * learner->latents + i];
    return standardise(&learner->observations, observation, learner->observations.size, rows, to, stride);
}

/* `Learner.state`, of the rows from `first` on. */
static void put_state(const Learner *learner, const Workspace *space, Index first, const float *observation,
                      const int64_t *latent, const float *reward, const float *privileged, Index privileged_width) {
    Index rows = space->actor.rows, stride = space->actor.stride;
    float *hint = put_actor_inputs(learner, space, observation + first * learner->observations.size, latent + first);
    float *rest = standardise(&learner->rewards, reward + first, 1, rows, hint, stride);
    for (Index row = 0; row < rows; row++) hint[row] *= learner->sees_reward;
    if (learner->privileged.size)
        standardise(&learner->privileged, privileged + first * privileged_width, privileged_width, rows, rest, stride);
}

/* Draw a = tanh(mean + std * noise) and its log probability, for the states in `space`. */
static void draw(const Learner *learner, const Workspace *space, const float *noise) {
    const Trace *trace = &space->actor;
    forward(&learner->actor, 0, trace);
    put_rows(noise, space->motors, trace, space->offset);
    const float *mean = trace->values[learner->actor.layers], *raw_log_std = mean + space->motors * trace->stride;
    for (Index row = 0; row < trace->rows; row += LANES) {
        Vector log_prob = splat(0);
        for (Index motor = 0, at = row; motor < space->motors; motor++, at += trace->stride) {
            Vector log_std = at_most(at_least(AT(raw_log_std + at), LEAST_LOG_STD), MOST_LOG_STD);
            Vector normal = AT(space->offset + at), offset = exponential(log_std) * normal, u = AT(mean + at) + offset;
            Vector size = where(u < 0, -u, u), decay = exponential(-2 * size), squashed = (1 - decay) / (1 + decay);
            AT(space->offset + at) = offset;
            AT(space->action + at) = where(u < 0, -squashed, squashed);
            /* The constant is 2 log 2 + log(2 pi) / 2. */
            log_prob += 2 * (size + log_one_plus(decay)) - log_std - 0.5f * normal * normal - 2.30523289f;
        }
        AT(space->log_prob + row) = log_prob;
    }
}

static float *q_of(const Learner *learner, const Workspace *space, int twin) {
    return space->critics[twin].values[learner->critics.layers];
}

/* Minimise (Q(s, a) - target)^2 / 2 for each critic, and return the mean squared error. */
static float update_critics(const Learner *learner, const Workspace *space) {
    Index rows = space->actor.rows;
    float *q = q_of(learner, space, 0), *d_q = space->critic_deltas.values[learner->critics.layers], loss = 0;
    for (int twin = 0; twin < 2; twin++) { /* both in the same memory, to stay in the cache */
        forward(&learner->critics, twin, space->critics);
        for (Index row = 0; row < rows; row++) {
            float error = q[row] - space->target[row];
            d_q[row] = error / rows;
            loss += error * d_q[row] / 2;
        }
        backward(&learner->critics, twin, space->critics, &space->critic_deltas, space->transposed);
    }
    adam_step(&learner->critics_adam);
    float *restrict target = learner->targets.parameters, *restrict critic = learner->critics.parameters;
    float tau = learner->tau;
    for (Index i = 0, size = learner->critics_adam.size; i < size; i++) target[i] += tau * (critic[i] - target[i]);
    return loss;
}

/* Minimise T log pi(a | s) - min Q(s, a), tune T, and return that loss. */
static float update_actor(const Learner *learner, const Workspace *space, const float *noise, float temperature) {
    const Mlp *critics = &learner->critics;
    const Trace *deltas = &space->critic_deltas;
    Index rows = space->actor.rows, stride = space->actor.stride, half = space->motors * stride;
    draw(learner, space, noise);
    for (int twin = 0; twin < 2; twin++) forward(critics, twin, space->critics + twin);
    const float *q[2] = {q_of(learner, space, 0), q_of(learner, space, 1)};
    float lower_sum = 0;
    for (int twin = 0; twin < 2; twin++) {
        for (Index row = 0; row < rows; row++) {
            float is_lower = (q[0][row] <= q[1][row]) != twin;
            deltas->values[critics->layers][row] = is_lower;
            lower_sum += is_lower * q[twin][row];
        }
        for (Index number = critics->layers - 1; number > 0; number--)
            through(critics, twin, number, 0, space->critics + twin, deltas->values[number + 1], deltas->values[number]);
        Index first_motor = critics->sizes[0] - space->motors;
        through(critics, twin, 0, first_motor, space->critics + twin, deltas->values[1], space->dq_da[twin]);
    }

    const float *raw_log_std = space->actor.values[learner->actor.layers] + half;
    float *d_mean = space->actor_deltas.values[learner->actor.layers], share = 1.0f / rows;
    for (Index motor = 0; motor < space->motors; motor++)
        for (Index at = motor * stride; at < motor * stride + rows; at += LANES) {
            Vector action = AT(space->action + at), dq_da = AT(space->dq_da[0] + at) + AT(space->dq_da[1] + at);
            Vector d_u = 2 * temperature * action - dq_da * (1 - action * action), raw = AT(raw_log_std + at);
            Vector d_log_std = (d_u * AT(space->offset + at) - temperature) * share;
            AT(d_mean + at) = d_u * share;
            AT(d_mean + half + at) = where((raw >= LEAST_LOG_STD) & (raw <= MOST_LOG_STD), d_log_std, splat(0));
        }
    backward(&learner->actor, 0, &space->actor, &space->actor_deltas, space->transposed);
    adam_step(&learner->actor_adam);

    float log_prob = total(space->log_prob, rows) * share;
    *learner->temperature_adam.gradient = -log_prob - learner->target_entropy;
    adam_step(&learner->temperature_adam);
    return temperature * log_prob - lower_sum * share;
}

/* Make one update for each `batch_size` of a learner's `rows`.
 *
 * `batch->reward` is what to maximise, and `noise` is (learners, 2, rows, motors). `logs` gets each learner's critic
 * loss, actor loss and temperature.
 */
void learn(const Learner *learners, Index count, const Batch *batch, Index n, Index privileged_width, Index rows,
           Index batch_size, const float *noise, const uint8_t *actor_turns, float *memory, float *logs) {
    for (Index index = 0; index < count; index++)
        for (Index done = 0; done < rows; done += batch_size) {
            const Learner *learner = learners + index;
            Index first = index * rows + done, size = rows - done < batch_size ? rows - done : batch_size;
            Workspace space = workspace_in(&(Arena){memory}, learner, size);
            const float *last_noise = noise + (2 * index * rows + done) * space.motors;
            float temperature = expf(*learner->temperature_adam.parameters), *log = logs + 3 * index;

            put_state(learner, &space, first, batch->last_observation, batch->latent, batch->last_reward,
                      batch->last_privileged, privileged_width);
            draw(learner, &space, last_noise);
            for (int twin = 0; twin < 2; twin++) forward(&learner->targets, twin, space.critics + twin);
            const float *q[2] = {q_of(learner, &space, 0), q_of(learner, &space, 1)};
            for (Index row = 0; row < size; row++) {
                float value = (q[0][row] < q[1][row] ? q[0][row] : q[1][row]) - temperature * space.log_prob[row];
                space.target[row] = batch->discount[first + row] * value;
            }
            for (Index k = 0, at = first; k < n; k++, at += count * rows)
                for (Index row = 0; row < size; row++)
                    space.target[row] += batch->reward[at + row] * batch->weight[at + row];

            put_state(learner, &space, first, batch->observation, batch->latent, batch->previous_reward,
                      batch->privileged, privileged_width);
            put_rows(batch->action + first * space.motors, space.motors, &space.actor, space.action);
            log[0] = update_critics(learner, &space);
            if (actor_turns[done / batch_size]) {
                log[1] = update_actor(learner, &space, last_noise + rows * space.motors, temperature);
                log[2] = temperature;
            }
        }
}

/* Note each learner's observations in its normaliser, and then draw actions for them with `noise`. */
void act(const Learner *learners, Index count, Index robots, const float *observation, const int64_t *latent,
         const float *noise, float *memory, float *actions) {
    for (Index index = 0; index < count; index++) {
        const Learner *learner = learners + index;
        const float *seen = observation + index * robots * learner->observations.size;
        note(&learner->observations, seen, robots);
        Workspace space = workspace_in(&(Arena){memory}, learner, robots);
        put_actor_inputs(learner, &space, seen, latent + index * robots);
        draw(learner, &space, noise + index * robots * space.motors);
        for (Index robot = 0; robot < robots; robot++)
            for (Index motor = 0; motor < space.motors; motor++)
                *actions++ = space.action[motor * space.actor.stride + robot];
    }
}

/* Note what only the critics see of one step. */
void note_hints(const Learner *learners, Index count, Index robots, const float *rewards, const float *privileged) {
    for (Index index = 0; index < count; index++) {
        const Learner *learner = learners + index;
        note(&learner->rewards, rewards + index * robots, robots);
        if (learner->privileged.size)
            note(&learner->privileged, privileged + index * robots * learner->privileged.size, robots);
    }
}

/* The last columns of a stored transition. */
typedef struct {
    float previous_reward, reward, terminated, ended, latent, episode_return;
} Tail;

static void copy(float *to, Index row, const float *from, Index width) {
    if (width) memcpy(to + row * width, from, width * sizeof(float));
}

/* Fill `batch` with the sequences that begin at the numbers in `starts`, which is (learners, rows). */
void gather(const float *tables, Index count, Index capacity, Index envs, Index features, Index motors,
            Index privileged, const float *reward_terms, const int64_t *starts, Index rows, Index n, double gamma,
            const Batch *batch) {
    const Index after = features + motors, hints = after + features, tail = hints + 2 * privileged, ahead = 8;
    const Index width = tail + sizeof(Tail) / sizeof(float);
    for (Index index = 0; index < count; index++) {
        const float *table = tables + index * capacity * width;
        float scale = reward_terms[2 * index], blow_up = reward_terms[2 * index + 1];
        for (Index row = index * rows; row < (index + 1) * rows; row++) {
            if (row + ahead < (index + 1) * rows) /* the memory is far larger than the cache */
                for (Index k = 0, number = starts[row + ahead] % capacity; k < n; k++, number += envs) {
                    const float *soon = table + (number < capacity ? number : number - capacity) * width;
                    Index from = k == 0 ? 0 : k == n - 1 || batch->next_observation ? after : tail;
                    for (Index column = from; column < width + 15; column += 16) __builtin_prefetch(soon + column);
                }
            Index number = starts[row] % capacity;
            const float *first = table + number * width, *last = first;
            double discount = 1;
            int inside = 1;
            for (Index k = 0, at = row; k < n; k++, at += count * rows, number += envs) {
                const float *transition = table + (number < capacity ? number : number - capacity) * width;
                const Tail *step = (const Tail *)(transition + tail);
                batch->reward[at] = (step->terminated == BLOWN_UP ? blow_up : step->reward) * scale;
                batch->weight[at] = inside * discount;
                if (batch->next_observation) copy(batch->next_observation, at, transition + after, features);
                if (inside) last = transition, discount *= gamma, inside = !step->ended;
            }
            const Tail *start = (const Tail *)(first + tail), *end = (const Tail *)(last + tail);
            copy(batch->observation, row, first, features);
            copy(batch->action, row, first + features, motors);
            copy(batch->privileged, row, first + hints, privileged);
            copy(batch->last_observation, row, last + after, features);
            copy(batch->last_privileged, row, last + hints + privileged, privileged);
            batch->previous_reward[row] = start->previous_reward;
            batch->latent[row] = start->latent;
            batch->episode_return[row] = start->episode_return;
            batch->last_reward[row] = end->reward;
            batch->discount[row] = end->terminated ? 0 : discount;
        }
    }
}

#include "passes.h"
