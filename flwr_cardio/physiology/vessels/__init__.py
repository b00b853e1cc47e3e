"""One pressure-drop model over a centreline radius profile, for coronary arteries and aortic coarctation.

Lengths are in mm, flows in ml/s and pressures in mmHg, unless a name says otherwise. Flow over area is then in m/s.

For a flow Q through a rigid lumen of radius r, area A and mean velocity u, pressure falls by the sum of four terms
(sources 1 and 2). Blood has a density of 1060 kg/m³ and a viscosity of 3.5 mPa s. The tests compare each term with its
closed form, and the pulsatile solution with SciPy's integrator, to 0.5%.

| Term | Drop |
|---|---|
| Viscous | `8 viscosity / pi` times the integral of `Q / r^4` |
| Convective | `density (u^2 - u0^2) / 2`, which returns where the blood slows again |
| Expansion, after Young and Tsai | `1.52 density du^2 / 2`, for each fall `du` in velocity behind a narrowing |
| Inertial | `density dQ/dt` times the integral of `1 / A` |

**A coronary artery's** healthy calibre is a straight, tapering line, and side branches take flow so that its velocity
is constant (3). For FFR, the dilated bed is a fixed resistance that would draw 0.35 m/s through that calibre, which is
228 ml/min (4) at 3.7 mm (5). For iFR, the resting flow is that over 2.78 (6), and the wave-free period has 1.35 times
its mean at 0.9 of the mean pressure. We chose those two factors to put an FFR of 0.80 at the clinic's iFR of about 0.90
(7). The interval assumes deviations of 0.05 mm in the radius, as in angiography (5), and our own 20% in the flow. With
rows every 0.5 mm and noise of 0.03 mm, smoothing raised the FFR of a 60% lesion by 0.008 if it was 15 mm long, and by
0.021 if it was 5 mm.

**In a coarctation,** the heart ejects half a sine for 413 ms, less 1.7 for each beat a minute. The upper and the lower
body are Windkessels of one compliance, with a proximal resistance of 0.055 s over it, and the lower would take 66% of
the output if unobstructed (8). A stent changes only the lumen, and no reflex restores the arm's pressure. With a
measured flow and a lumen under half the aorta's diameter, the lower body is taken to get at least half of the output,
the rest through collaterals.

Of sources 3 to 7 we read the abstracts.

1. SimVascular, svZeroDSolver, `src/model/BloodVessel.h`.
2. Mirramezani and Shadden's distributed lumped model, as coded in `solveDLP.m` of github.com/lshahid/DLP_COA.
3. Am Heart J 1995;130:37, on flow and velocity in proximal and distal coronary arteries.
4. Fournier et al., EuroIntervention 2021;17:e309, on normal values of absolute coronary flow.
5. Dodge et al., Circulation 1992;86:232, on the lumen of normal coronary arteries.
6. Gallinoro et al., doi:10.4244/EIJ-D-20-01092, on resting coronary flow.
7. PubMed Central PMC7003475, which finds iFR's threshold with a one-dimensional model.
8. SimVascular's first aortofemoral case: 4.04 of 6.12 l/min, and its outlets' Windkessels.
"""
