/* A Slurm plugin that enters a container when pyxis does: in the task's own process, before the TaskProlog runs.
 * The image is a folder. */
#include <slurm/spank.h>
#include <string.h>
#include <unistd.h>

SPANK_PLUGIN(container, 1)

static char *image;

static int note_image(int value, const char *argument, int remote)
{
    image = strdup(argument);
    return 0;
}

struct spank_option spank_options[] = {{"container-image", "FOLDER", "", 1, 0, note_image}, SPANK_OPTIONS_TABLE_END};

int slurm_spank_task_init_privileged(spank_t spank, int count, char **arguments)
{
    return image && (chroot(image) != 0 || chdir("/") != 0) ? -1 : 0;
}
