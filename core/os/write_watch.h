#pragma once

#include "os/safepoint.h"
