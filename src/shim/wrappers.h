/* Spells out the parameters of a row of calls.def. The injector's wrappers use it too. */
#pragma once

/* MPI_Finalize takes no argument. Passing on one unused register spares it a template of its own. */
#define EACH_0(f) f(a0)
#define EACH_1(f) f(a0)
#define EACH_2(f) EACH_1(f), f(a1)
#define EACH_3(f) EACH_2(f), f(a2)
#define EACH_4(f) EACH_3(f), f(a3)
#define EACH_5(f) EACH_4(f), f(a4)
#define EACH_6(f) EACH_5(f), f(a5)
#define EACH_7(f) EACH_6(f), f(a6)
#define EACH_8(f) EACH_7(f), f(a7)
#define EACH_9(f) EACH_8(f), f(a8)
#define EACH_10(f) EACH_9(f), f(a9)
#define EACH_11(f) EACH_10(f), f(a10)
#define EACH_12(f) EACH_11(f), f(a11)
#define EACH_13(f) EACH_12(f), f(a12)

/* What follows C's arguments: nothing, or Fortran's ierror and the lengths of its strings. */
#define TAIL_NONE(f)
#define TAIL_0(f) , f(ierror)
#define TAIL_1(f) TAIL_0(f), f(length0)
#define TAIL_2(f) TAIL_1(f), f(length1)

#define PARAMETER(name) word name
#define VALUE(name) name
