#include "tests/unit/unit.h"

#include <errno.h>

#define UNIT_TIMEOUT_S 60

uint32_t unit_random(uint64_t *state, uint32_t bound)
{
	*state = *state * 6364136223846793005ULL + 1442695040888963407ULL;
	return (*state >> 32) * bound >> 32;
}

int main(void)
{
	Suite *suite = suite_create(program_invocation_short_name);
	TCase *tests = tcase_create("all");

	tcase_set_timeout(tests, UNIT_TIMEOUT_S);
	unit_add_tests(tests);
	suite_add_tcase(suite, tests);

	SRunner *runner = srunner_create(suite);
	srunner_run_all(runner, CK_ENV);
	bool passed = srunner_ntests_run(runner) > 0 && srunner_ntests_failed(runner) == 0;
	srunner_free(runner);
	return !passed;
}
