/*
 * Heat flow in a square plate whose edges are held at zero: backward Euler in time, five-point differences in space,
 * and conjugate gradients on strips of rows, one strip a rank. The plate starts as the sum of two sine modes, whose
 * decay is known exactly, so the program checks its own answer.
 *
 * usage: solver [SECONDS [POINTS_A_SIDE]]
 */
#define _GNU_SOURCE
#include <math.h>
#include <mpi.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#define DIFFUSION 2.0 /* time step over the square of the spacing */
#define STEPS_A_ROUND 20

static int rank, ranks, side, first_row, rows, width;

#define AT(field, i, j) (field)[(size_t)(i) * width + (j)]
#define EACH_POINT for (int i = 1; i <= rows; i++) for (int j = 1; j <= side; j++)

static double *new_field(void)
{
    double *field = calloc((size_t)(rows + 2) * width, sizeof *field);
    if (!field)
        MPI_Abort(MPI_COMM_WORLD, 1);
    return field;
}

static void apply_operator(double *in, double *out)
{
    int above = rank > 0 ? rank - 1 : MPI_PROC_NULL, below = rank < ranks - 1 ? rank + 1 : MPI_PROC_NULL;
    MPI_Sendrecv(&AT(in, 1, 0), width, MPI_DOUBLE, above, 0, &AT(in, rows + 1, 0), width, MPI_DOUBLE, below, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Sendrecv(&AT(in, rows, 0), width, MPI_DOUBLE, below, 1, &AT(in, 0, 0), width, MPI_DOUBLE, above, 1,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    EACH_POINT {
        double around = AT(in, i - 1, j) + AT(in, i + 1, j) + AT(in, i, j - 1) + AT(in, i, j + 1);
        AT(out, i, j) = (1 + 4 * DIFFUSION) * AT(in, i, j) - DIFFUSION * around;
    }
}

static double dot(const double *a, const double *b)
{
    double sum = 0;
    EACH_POINT sum += AT(a, i, j) * AT(b, i, j);
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    return sum;
}

static void take_step(double *heat, double *residual, double *direction, double *image)
{
    apply_operator(heat, image);
    EACH_POINT AT(direction, i, j) = AT(residual, i, j) = AT(heat, i, j) - AT(image, i, j);
    for (double norm = dot(residual, residual); norm > 1e-20;) {
        apply_operator(direction, image);
        double length = norm / dot(direction, image), previous = norm;
        EACH_POINT {
            AT(heat, i, j) += length * AT(direction, i, j);
            AT(residual, i, j) -= length * AT(image, i, j);
        }
        norm = dot(residual, residual);
        EACH_POINT AT(direction, i, j) = AT(residual, i, j) + norm / previous * AT(direction, i, j);
    }
}

static void set_exact(double *field, int steps)
{
    EACH_POINT AT(field, i, j) = 0;
    for (int mode = 1; mode <= 7; mode += 6) {
        double angle = M_PI * mode / (side + 1), decay = pow(1 + DIFFUSION * 4 * (1 - cos(angle)), -steps);
        EACH_POINT AT(field, i, j) += decay * sin(angle * (first_row + i)) * sin(angle * j);
    }
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    double seconds = argc > 1 ? atof(argv[1]) : 8, start = MPI_Wtime(), worst = 0;
    side = argc > 2 ? atoi(argv[2]) : 400;
    if (side < ranks) {
        fputs("solver: the plate needs at least one row a rank\n", stderr);
        MPI_Abort(MPI_COMM_WORLD, 2);
    }
    first_row = (int)((long)side * rank / ranks);
    rows = (int)((long)side * (rank + 1) / ranks) - first_row;
    width = side + 2;
    printf("rank %d is on cpu %d\n", rank, sched_getcpu());
    fflush(stdout);

    double *heat = new_field(), *residual = new_field(), *direction = new_field(), *image = new_field();
    long steps = 0;
    for (int more = 1; more; steps += STEPS_A_ROUND) {
        set_exact(heat, 0);
        for (int step = 0; step < STEPS_A_ROUND; step++)
            take_step(heat, residual, direction, image);
        set_exact(image, STEPS_A_ROUND);
        EACH_POINT worst = fmax(worst, fabs(AT(heat, i, j) - AT(image, i, j)));
        more = MPI_Wtime() - start < seconds;
        MPI_Bcast(&more, 1, MPI_INT, 0, MPI_COMM_WORLD);
    }
    MPI_Allreduce(MPI_IN_PLACE, &worst, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    if (rank == 0)
        printf("%ld time steps on %d x %d points; largest error %.1e\n", steps, side, side, worst);
    MPI_Finalize();
    return worst < 1e-8 ? 0 : 1;
}
