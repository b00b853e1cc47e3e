"""A closed-loop lumped model of the heart and circulation, in ml, mmHg and seconds.

A chamber has the pressure `E(t) (V - V0)`. A ventricle's elastance E follows a double Hill curve (source 1), and an
atrium's a raised cosine (2). A valve loses `R q + 4 v²`, where v is the speed through its orifice. The arteries are
three-element Windkessels, whose resistance is the proximal and the distal one together. The tests check that blood is
conserved, and that every curve is within 0.5% of SciPy's solution of separately written equations. The healthy adult
has 117/72 mmHg and 5.5 l/min, which are normal (5).

The synthetic population draws each parameter by itself, from ranges that were fixed before any surrogate was trained.
`parameters.py` gives the source of each. About half of the draws are dropped as no adult at rest. The rest are far
from healthy, with a median ejection fraction of 44% and a filling pressure of 17 mmHg, and have sound valves.

Of sources 1 to 4 we read the published model files, and of 6 and 7 the abstracts.

1. Bjørdalsbakke et al., Mathematical Biosciences 343, 108731 (2022), as given in
   [CirculatorySystemModels.jl](https://github.com/TS-CUBED/CirculatorySystemModels.jl).
2. Regazzoni et al., arXiv:2011.15040, as given in
   [circulation](https://github.com/ComputationalPhysiology/circulation). Also the valves' resistance.
3. Korakianitis and Shi (2006), as given in [ModularCirc](https://github.com/alan-turing-institute/ModularCirc). Also
   the veins' resistances and the atria's contraction.
4. [CVSim](https://github.com/MIT-LCP/cvsim), `initial.c`: nominal values and limits.
5. RnCeus, [Hemodynamic measurement terminology](http://www.rnceus.com/hemo/term.htm).
6. Slife et al., Am J Physiol 258, H1823 (1990), on pulmonary arterial compliance.
7. Chen et al., J Am Coll Cardiol 38, 2028 (2001), on end-systolic elastance.
8. AccessAnesthesiology,
   [normal valve areas](http://accessanesthesiology.mhmedical.com/content.aspx?bookid=417&sectionid=40109097).
"""
