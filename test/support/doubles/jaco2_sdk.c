/* A double of Kinova's Gen2 USB command layer: its calls, delays and error paths. The arm behind it is jaco2_rig.py,
 * and the two share the file that JACO2_DOUBLE names. With -DCOMM_LAYER it is the second library, which is empty.
 * With -DSIX_ACTUATORS it is the build in kinova-ros 1.1.0, whose structures are shorter. */
#ifdef COMM_LAYER
int comm_layer;
#else
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#ifdef SIX_ACTUATORS
#define ACTUATORS 6
#else
#define ACTUATORS 7
int RunGravityZEstimationSequence7DOF(void) { abort(); } /* it would swing the arm */
#endif

typedef struct { char SerialNumber[20], Model[20]; int32_t rest[5]; } KinovaDevice;
typedef struct { float Coordinates[6], Fingers[3]; } CartesianPosition;
typedef struct { float Actuators[ACTUATORS], Fingers[3]; } AngularPosition;
typedef struct { int32_t Type; float Delay, CartesianPosition[6], Actuators[ACTUATORS]; int32_t HandMode; float Fingers[3]; } UserPosition;
typedef struct { UserPosition Position; int32_t LimitationsActive, SynchroType; float Limitations[9]; } TrajectoryPoint;
typedef struct { uint32_t TrajectoryCount; float UsedPercentage; uint32_t MaxSize; } TrajectoryFIFO;
typedef struct {
  uint8_t Finger1Status, Finger2Status, Finger3Status, RetractType, RetractComplexity, ControlEnableStatus,
      ControlActiveModule, ControlFrameType, CartesianFaultState, ForceControlStatus, CurrentLimitationStatus, RobotType,
      RobotEdition, TorqueSensorsStatus;
} QuickStatus;
typedef struct { int16_t ButtonValue[16]; float axes[6]; } JoystickCommand;
typedef struct { char ID[20]; float values[23]; uint16_t IsFingerInit, Index, FingerAddress, IsFingerConnected; } Finger;
typedef struct { char Model[20]; Finger Fingers[3]; } Gripper;
typedef struct { char names[100]; int32_t Laterality; float MaxTranslationVelocity, MaxOrientationVelocity; char rest[2368]; } ClientConfigurations;

/* For the test that holds these against Kinova's headers: "Struct" is a size, and "Struct.Field" an offset. */
#define S(type) {#type, sizeof(type)}
#define F(type, field) {#type "." #field, offsetof(type, field)}
const struct { const char *name; size_t bytes; } layout[] = {
    S(KinovaDevice), F(KinovaDevice, Model), S(CartesianPosition), F(CartesianPosition, Fingers), S(AngularPosition),
    F(AngularPosition, Fingers), S(UserPosition), F(UserPosition, CartesianPosition), F(UserPosition, HandMode),
    F(UserPosition, Fingers), S(TrajectoryPoint), S(TrajectoryFIFO), S(QuickStatus), F(QuickStatus, RetractType),
    F(QuickStatus, ControlEnableStatus), F(QuickStatus, ControlFrameType), F(QuickStatus, RobotType), S(JoystickCommand), S(Finger),
    F(Finger, IsFingerConnected), S(Gripper), F(Gripper, Fingers), S(ClientConfigurations),
    F(ClientConfigurations, MaxTranslationVelocity), F(ClientConfigurations, MaxOrientationVelocity), {NULL, 0}};

#define FIFO_POINTS 2000
static volatile struct {
  int32_t arms, hang, crash, call_us, semaphore, robot_type, fingers, homed, fingers_ready, cold;
  int32_t control_on, control_type, frame_type, home_calls, calls, mode_delay_ms, flags_fingers, init_calls;
  uint32_t pushed, taken, erased; /* the FIFO holds the points from max(taken, erased) to pushed */
  int16_t joystick_buttons[16];
  float joystick_axes[6], offset_m, caps[2], pose[6], joints_deg[6], finger_units[3];
  double pushed_s[FIFO_POINTS];
  TrajectoryPoint fifo[FIFO_POINTS];
} *arm;
static int initialised, comm_loaded;

__attribute__((constructor)) static void attach(void) {
  if (getenv("JACO2_DOUBLE"))
    arm = mmap(NULL, sizeof *arm, PROT_READ | PROT_WRITE, MAP_SHARED, open(getenv("JACO2_DOUBLE"), O_RDWR), 0);
}

static uint32_t queued(void) { return arm->pushed - (arm->taken > arm->erased ? arm->taken : arm->erased); }

static double now_s(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec + now.tv_nsec / 1e9;
}

/* After a setter, the arm goes on reporting its old mode for a while. */
typedef struct { int32_t old; double until_s; } Lag;
static Lag control_on_lag, control_type_lag, frame_type_lag;
static int32_t reported(Lag lag, int32_t value) { return now_s() < lag.until_s ? lag.old : value; }
static void set(Lag *lag, volatile int32_t *field, int32_t value) {
  *lag = (Lag){reported(*lag, *field), now_s() + arm->mode_delay_ms / 1e3};
  *field = value;
}

/* One blocking USB round trip. Returns whether an arm answered. */
static int transfer(void) {
  if (arm->crash) raise(SIGSEGV);
  while (arm->hang || arm->semaphore <= 0) usleep(1000);
  usleep(arm->call_us);
  arm->calls++;
  return arm->arms > 0;
}

#define READ() do { if (!initialised) return 2101; if (!transfer()) { arm->semaphore--; return 1015; } } while (0)
#define MODE(change) do { if (!initialised) return 2101; if (transfer()) { change; } return 1; } while (0)
#define COPY(to, from) memcpy(to, (const void *)(from), sizeof(from))

int InitAPI(void) {
  arm->init_calls++;
  if (initialised) return 1;
  if (!(comm_loaded = dlopen(COMM_NAME, RTLD_NOW) != NULL)) return 2002; /* by bare name, as Kinova's does */
  initialised = 1;
  arm->semaphore++;
  return arm->arms ? 1 : 1015;
}
int CloseAPI(void) { initialised = 0; return 1; }
int RefresDevicesList(void) { if (!comm_loaded) raise(SIGSEGV); return arm->arms ? 1 : 1001; }
int GetDevices(KinovaDevice *devices, int32_t *result) {
  *result = !initialised ? 2101 : arm->arms ? 1 : 1010;
  strcpy(devices[0].SerialNumber, "double");
  return initialised ? arm->arms : 0;
}
int SetActiveDevice(KinovaDevice device) { return strcmp(device.SerialNumber, "double") ? 2100 : 1; }

int StartControlAPI(void) { MODE(set(&control_on_lag, &arm->control_on, !arm->cold); arm->cold = 0); }
int StopControlAPI(void) { MODE(arm->control_on = 0); }
int SetCartesianControl(void) { MODE(if (arm->control_type == 1 && !queued()) set(&control_type_lag, &arm->control_type, 0)); } /* 2 is stuck */
int SetFrameType(int32_t type) { MODE(set(&frame_type_lag, &arm->frame_type, type)); }
int EraseAllTrajectories(void) { MODE(arm->erased = arm->pushed); }
int InitFingers(void) { MODE(usleep(300000); arm->fingers_ready = 1; arm->control_type = 1); }
int MoveHome(void) {
  while (!transfer() || queued()) usleep(1000);
  arm->home_calls++;
  usleep(1200000);
  arm->homed = arm->control_on;
  return 1;
}

int SendBasicTrajectory(TrajectoryPoint point) {
  if (!initialised) return 2101;
  if (!transfer()) return 2004;
  if (queued() == FIFO_POINTS) return 1;
  arm->fifo[arm->pushed % FIFO_POINTS] = point; /* unchecked, as in Kinova's */
  arm->pushed_s[arm->pushed % FIFO_POINTS] = now_s();
  __sync_fetch_and_add(&arm->pushed, 1);
  return 1;
}

int GetControlType(int32_t *type) { READ(); *type = reported(control_type_lag, arm->control_type) != 0; return 1; }
int GetGlobalTrajectoryInfo(TrajectoryFIFO *fifo) { READ(); *fifo = (TrajectoryFIFO){queued(), 0, FIFO_POINTS}; return 1; }
int GetCartesianPosition(CartesianPosition *p) { READ(); COPY(p->Coordinates, arm->pose); COPY(p->Fingers, arm->finger_units); return 1; }
int GetAngularPosition(AngularPosition *p) { READ(); COPY(p->Actuators, arm->joints_deg); COPY(p->Fingers, arm->finger_units); return 1; }
int GetJoystickValue(JoystickCommand *stick) { READ(); COPY(stick->ButtonValue, arm->joystick_buttons); COPY(stick->axes, arm->joystick_axes); return 1; }
int GetGripperStatus(Gripper *gripper) {
  READ();
  for (int i = 0; i < 3; i++) gripper->Fingers[i] = (Finger){.IsFingerConnected = arm->flags_fingers && i < arm->fingers};
  return 1;
}
int GetQuickStatus(QuickStatus *status) {
  READ();
  *status = (QuickStatus){.Finger1Status = arm->fingers_ready, .RetractType = arm->homed ? 5 : 6, .RobotType = arm->robot_type,
                          .ControlEnableStatus = !reported(control_on_lag, arm->control_on),
                          .ControlFrameType = reported(frame_type_lag, arm->frame_type)};
  return 1;
}
int GetClientConfigurations(ClientConfigurations *stored) {
  READ();
  *stored = (ClientConfigurations){.MaxTranslationVelocity = arm->caps[0], .MaxOrientationVelocity = arm->caps[1]};
  return 1;
}
int GetEndEffectorOffset(uint32_t *is_set, float *x, float *y, float *z) {
  READ();
  *is_set = arm->offset_m != 0, *x = *y = 0, *z = arm->offset_m;
  return 1;
}
#endif
